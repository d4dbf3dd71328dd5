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

constexpr int answer_patience_ms = 15'000;
constexpr std::size_t longest_short_request = 1 << 16;

ErrorCode error_code_for(int http_status) {
  if (http_status == 404) return ErrorCode::NotFound;
  return http_status == 400 || http_status == 409 ? ErrorCode::InvalidArgument : ErrorCode::Io;
}

}  // namespace

HeadClient::HeadClient(const std::string& address, std::string token, std::shared_ptr<HeadPatience> patience)
    : patience_{std::move(patience)}, token_{std::move(token)} {
  constexpr std::string_view scheme = "http://";
  std::string_view endpoint = address;
  if (address.starts_with(scheme)) endpoint.remove_prefix(scheme.size());
  if (endpoint.ends_with('/')) endpoint.remove_suffix(1);
  const std::vector<std::string_view> parts = split(endpoint, ':');
  if (parts.size() != 2 || endpoint.find('/') != std::string_view::npos) {
    throw InvalidArgument{
        fmt::format("the head's address is \"{}\"; it must be HOST:PORT, or http://HOST:PORT", address)};
  }
  host_ = parts[0];
  port_ = parse_port("the head's address", parts[1]);
  if (!address.starts_with(scheme)) {
    patience_->repeat(HeadPatience::Request::Greeting,
                      [&] { port_ = greet_head(std::string{endpoint}, token_).http_port; });
  }
  mg_init_library(0);
}

HttpReply HeadClient::call(std::string_view method, const std::string& path, std::string_view body) const {
  using Request = HeadPatience::Request;
  HttpReply reply;
  int attempts = 0;
  try {
    patience_->repeat(body.size() > longest_short_request ? Request::Upload : Request::Short, [&] {
      ++attempts;
      reply = call_once(method, path, body);
    });
  } catch (const NotFound&) {
    if (method != "DELETE" || attempts == 1) throw;
    return reply;  // An attempt whose answer was lost has deleted it.
  }
  const auto grace = reply.headers.find(head_grace_header);
  patience_->learn_grace(
      std::chrono::seconds{grace == reply.headers.end() ? 0 : std::atoi(grace->second.c_str())});
  return reply;
}

HttpReply HeadClient::call_once(std::string_view method, const std::string& path,
                                std::string_view body) const {
  const std::string head = fmt::format("the head at http://{}:{}", host_, port_);
  std::array<char, 16384> buffer{};
  const std::unique_ptr<mg_connection, void (*)(mg_connection*)> connection{
      mg_connect_client(host_.c_str(), port_, 0, buffer.data(), buffer.size()), mg_close_connection};
  if (!connection)
    throw Disconnected{fmt::format("cannot reach {}. Is it running? `troupe start --head` starts one", head)};

  const std::string request = fmt::format(
      "{} {} HTTP/1.1\r\nHost: {}:{}\r\nAuthorization: Bearer {}\r\nContent-Length: {}\r\nConnection: "
      "close\r\n\r\n",
      method, path, host_, port_, token_, body.size());
  mg_write(connection.get(), request.data(), request.size());
  if (!body.empty()) mg_write(connection.get(), body.data(), body.size());
  if (mg_get_response(connection.get(), buffer.data(), buffer.size(), answer_patience_ms) < 0) {
    throw Disconnected{fmt::format("{} did not answer: {}", head, buffer.data())};
  }

  const mg_response_info& info = *mg_get_response_info(connection.get());
  HttpReply reply;
  for (const mg_header& header : std::span{info.http_headers}.first(info.num_headers)) {
    reply.headers[header.name] = header.value;
  }
  for (int count = 0; (count = mg_read(connection.get(), buffer.data(), buffer.size())) > 0;) {
    reply.body.append(buffer.data(), count);
  }
  if (std::ssize(reply.body) < info.content_length) throw Disconnected{head + " broke off its answer"};
  if (info.status_code == 503 && reply.headers.contains("Retry-After"))
    throw Disconnected{printable(reply.body)};
  if (info.status_code != 200) Error{error_code_for(info.status_code), printable(reply.body)}.raise();
  return reply;
}

HeadChoice::HeadChoice(Options& parser) {
  parser
      .optional("--address", address_,
                "The head's HOST:PORT or http://HOST:PORT; else TROUPE_ADDRESS, else the last one used by "
                "`troupe start`")
      .optional("--token-file", token_file_,
                "The cluster's token; else TROUPE_TOKEN, else `token` in TROUPE_HOME");
}

HeadClient HeadChoice::connect(WhenStalled when_stalled) const {
  const Home home;
  std::optional<std::string> address = address_ ? address_ : variable("TROUPE_ADDRESS");
  if (!address) address = home.remembered_head();
  if (!address) {
    throw Disconnected{
        "no head is known. Start one with `troupe start --head`, or give --address or TROUPE_ADDRESS"};
  }
  return {*address, home.token(token_file_),
          std::make_shared<HeadPatience>(when_stalled, evidence_of_head(home, *address))};
}

std::string url_part(const std::string& text) {
  std::string encoded(3 * text.size() + 1, '\0');
  encoded.resize(mg_url_encode(text.c_str(), encoded.data(), encoded.size()));
  return encoded;
}

}  // namespace troupe::cli
