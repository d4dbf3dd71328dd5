#include "head_client.hpp"

#include <troupe/actors/cluster.hpp>

#include "home.hpp"
#include "text.hpp"

#include <civetweb.h>
#include <fmt/core.h>

#include <array>
#include <memory>

namespace troupe::cli {
namespace {

constexpr int answer_timeout_ms = 15'000;
constexpr std::size_t longest_short_request = 1 << 16;

ErrorCode error_code_for(int http_status) {
  if (http_status == 404) return ErrorCode::NotFound;
  return http_status == 400 || http_status == 409 ? ErrorCode::InvalidArgument : ErrorCode::Io;
}

HttpReply call_in_clear(const HttpCall& call) {
  std::array<char, 16384> buffer{};
  const std::unique_ptr<mg_connection, void (*)(mg_connection*)> connection{
      mg_connect_client(call.host.c_str(), call.port, 0, buffer.data(), buffer.size()), mg_close_connection};
  if (!connection) throw call.unreachable();

  mg_write(connection.get(), call.head.data(), call.head.size());
  if (!call.body.empty()) mg_write(connection.get(), call.body.data(), call.body.size());
  if (mg_get_response(connection.get(), buffer.data(), buffer.size(), answer_timeout_ms) < 0) {
    throw Disconnected{fmt::format("{} did not answer: {}", call.server, buffer.data())};
  }

  const mg_response_info& info = *mg_get_response_info(connection.get());
  HttpReply reply{.status = info.status_code};
  for (const mg_header& header : std::span{info.http_headers}.first(info.num_headers)) {
    reply.headers[header.name] = header.value;
  }
  for (int count = 0; (count = mg_read(connection.get(), buffer.data(), buffer.size())) > 0;) {
    reply.body.append(buffer.data(), count);
  }
  if (std::ssize(reply.body) < info.content_length) throw Disconnected{call.server + " broke off its answer"};
  return reply;
}

}  // namespace

HeadClient::HeadClient(const std::string& address, std::string token,
                       std::shared_ptr<HeadRetryPolicy> retry_policy,
                       const std::optional<std::string>& ca_file)
    : retry_policy_{std::move(retry_policy)}, token_{std::move(token)} {
  const bool is_https = address.starts_with("https://");
  const bool is_url = is_https || address.starts_with("http://");
  std::string_view endpoint = address;
  if (is_url) endpoint.remove_prefix(endpoint.find("//") + 2);
  std::string pin;
  if (const std::size_t marker = endpoint.find(pin_marker); is_https && marker != std::string_view::npos) {
    pin = parse_pin(endpoint.substr(marker + pin_marker.size()));
    endpoint = endpoint.substr(0, marker);
  }
  if (endpoint.ends_with('/')) endpoint.remove_suffix(1);
  const std::vector<std::string_view> parts = split(endpoint, ':');
  if (parts.size() != 2 || endpoint.find('/') != std::string_view::npos) {
    throw InvalidArgument{fmt::format(
        "the head's address is \"{}\"; it must be HOST:PORT, http://HOST:PORT or https://HOST:PORT",
        address)};
  }
  host_ = parts[0];
  port_ = parse_port("the head's address", parts[1]);
  if (!is_url) {
    HeadInfo head;
    retry_policy_->repeat(HeadRetryPolicy::Request::Greeting,
                          [&] { head = greet_head(std::string{endpoint}, token_); });
    port_ = head.http_port;
    pin = head.http_certificate_sha256;
  }
  if (is_https || !pin.empty()) tls_ = TlsContext::for_client(ca_file, pin);
  mg_init_library(0);
}

HttpReply HeadClient::call(std::string_view method, const std::string& path, std::string_view body) const {
  using Request = HeadRetryPolicy::Request;
  HttpReply reply;
  int attempts = 0;
  try {
    retry_policy_->repeat(body.size() > longest_short_request ? Request::Upload : Request::Short, [&] {
      ++attempts;
      reply = call_once(method, path, body);
    });
  } catch (const NotFound&) {
    if (method != "DELETE" || attempts == 1) throw;
    return reply;  // An attempt whose answer was lost has deleted it.
  }
  const auto grace = reply.headers.find(head_grace_header);
  retry_policy_->learn_grace(
      std::chrono::seconds{grace == reply.headers.end() ? 0 : std::atoi(grace->second.c_str())});
  return reply;
}

HttpReply HeadClient::call_once(std::string_view method, const std::string& path,
                                std::string_view body) const {
  const HttpCall call{
      .host = host_,
      .port = port_,
      .server = fmt::format("the head at {}://{}:{}", tls_ ? "https" : "http", host_, port_),
      .head = fmt::format(
          "{} {} HTTP/1.1\r\nHost: {}:{}\r\nAuthorization: Bearer {}\r\nContent-Length: {}\r\nConnection: "
          "close\r\n\r\n",
          method, path, host_, port_, token_, body.size()),
      .body = body,
      .advice = ". Is it running? `troupe start --head` starts one"};
  HttpReply reply =
      tls_ ? call_over_tls(call, *tls_, std::chrono::milliseconds{answer_timeout_ms}) : call_in_clear(call);
  if (reply.status == 503 && reply.headers.contains("Retry-After")) throw Disconnected{printable(reply.body)};
  if (reply.status != 200) Error{error_code_for(reply.status), printable(reply.body)}.raise();
  return reply;
}

HeadFlags::HeadFlags(Options& parser) {
  parser
      .optional("--address", address_,
                "The head's HOST:PORT or http[s]://HOST:PORT; else TROUPE_ADDRESS, else the last one used by "
                "`troupe start`")
      .optional("--token-file", token_file_,
                "The cluster's token; else TROUPE_TOKEN, else `token` in TROUPE_HOME")
      .optional("--ca-file", ca_file_,
                "PEM certificates to trust for https; else TROUPE_CA_FILE, else the system's");
}

HeadClient HeadFlags::connect(WhenStalled when_stalled) const {
  const Home home;
  std::optional<std::string> address = address_ ? address_ : variable("TROUPE_ADDRESS");
  if (!address) address = home.remembered_head();
  if (!address) {
    throw Disconnected{
        "no head is known. Start one with `troupe start --head`, or give --address or TROUPE_ADDRESS"};
  }
  HeadClient client{*address, home.token(token_file_),
                    std::make_shared<HeadRetryPolicy>(when_stalled, evidence_of_head(home, *address)),
                    ca_file_ ? ca_file_ : variable("TROUPE_CA_FILE")};
  if (ca_file_ && !client.is_encrypted())
    throw InvalidArgument{"--ca-file is given, but " + *address + " is reached by http, without TLS"};
  if (ca_file_ && client.is_pinned()) {
    throw InvalidArgument{"--ca-file has no use with the address " + *address +
                          ", which trusts one certificate by its fingerprint. Leave --ca-file out, or give "
                          "--address https://HOST:PORT"};
  }
  return client;
}

std::string url_part(const std::string& text) {
  std::string encoded(3 * text.size() + 1, '\0');
  encoded.resize(mg_url_encode(text.c_str(), encoded.data(), encoded.size()));
  return encoded;
}

}  // namespace troupe::cli
