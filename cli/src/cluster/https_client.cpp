#include "https_client.hpp"

#include <troupe/runtime/error.hpp>

#include <fmt/core.h>
#include <strings.h>

#include <charconv>

#include "system/socket.hpp"

namespace troupe::cli {
namespace {

constexpr std::size_t longest_reply_line = 16384;
constexpr std::size_t max_reply_headers = 100;

[[noreturn]] void throw_not_http() { throw IoError{"its answer is not HTTP"}; }

std::size_t leading_number(std::string_view text, int base) {
  std::size_t number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number, base).ec != std::errc{})
    throw_not_http();
  return number;
}

std::optional<std::string> header_in(const HttpReply& reply, const char* wanted) {
  for (const auto& [name, value] : reply.headers) {
    if (strcasecmp(name.c_str(), wanted) == 0) return value;
  }
  return std::nullopt;
}

/// The head always declares its body's length. A proxy before it may send chunks, or just close.
class ReplyReader {
 public:
  ReplyReader(TlsSocket& socket, std::chrono::milliseconds timeout) : socket_{socket}, timeout_{timeout} {}

  HttpReply read() {
    const std::string first = take_line();
    if (!first.starts_with("HTTP/1.") || first.size() < 12) throw_not_http();
    HttpReply reply{.status = static_cast<int>(leading_number(first.substr(9, 3), 10))};
    std::size_t headers = 0;  // Those that repeat a name count too.
    for (std::string line = take_line(); !line.empty(); line = take_line()) {
      const std::size_t colon = line.find(':');
      if (colon == std::string::npos) throw_not_http();
      if (++headers > max_reply_headers)
        throw IoError{fmt::format("its answer has more than {} headers", max_reply_headers)};
      reply.headers[line.substr(0, colon)] =
          line.substr(std::min(line.find_first_not_of(" \t", colon + 1), line.size()));
    }
    if (header_in(reply, "Transfer-Encoding")) {
      while (const std::size_t size = leading_number(take_line(), 16)) {
        reply.body += take(size);
        take_line();
      }
    } else if (const auto length = header_in(reply, "Content-Length")) {
      reply.body = take(leading_number(*length, 10));
    } else {
      while (read_more()) {
      }
      reply.body = std::move(unread_);
    }
    return reply;
  }

 private:
  bool read_more() {
    for (auto plaintext = socket_.take_plaintext(); plaintext; plaintext = socket_.take_plaintext()) {
      unread_ += *plaintext;
      if (!plaintext->empty()) return true;
      socket_.await_input(std::chrono::steady_clock::now() + timeout_);
    }
    return false;
  }

  std::string take(std::size_t count) {
    while (unread_.size() < count) {
      if (!read_more()) throw Disconnected{"it broke off"};
    }
    std::string bytes = unread_.substr(0, count);
    unread_.erase(0, count);
    return bytes;
  }

  std::string take_line() {
    while (unread_.find("\r\n") > longest_reply_line) {
      if (unread_.size() >= longest_reply_line + 2) throw IoError{"its answer has a line past 16 KiB"};
      if (!read_more()) throw Disconnected{"it broke off"};
    }
    std::string line = take(unread_.find("\r\n"));
    take(2);
    return line;
  }

  TlsSocket& socket_;
  std::chrono::milliseconds timeout_;
  std::string unread_;
};

detail::Fd connect_for(const HttpCall& call) try {
  return detail::connect_to(fmt::format("{}:{}", call.host, call.port));
} catch (const Error&) {
  throw call.unreachable();
}

}  // namespace

HttpReply call_over_tls(const HttpCall& call, const TlsContext& context, std::chrono::milliseconds timeout) {
  const detail::Fd socket = connect_for(call);
  try {
    TlsSocket tls{context, socket};
    tls.connect(call.host, std::chrono::steady_clock::now() + timeout);
    try {
      tls.write(call.head);
      tls.write(call.body);
    } catch (const Disconnected&) {  // NOLINT(*-empty-catch): it may have refused the body, and said why.
    }
    return ReplyReader{tls, timeout}.read();
  } catch (const Disconnected& error) {
    throw Disconnected{fmt::format("{} did not answer: {}", call.server, error.what())};
  } catch (const IoError& error) {
    throw IoError{fmt::format("cannot call {}: {}", call.server, error.what())};
  }
}

}  // namespace troupe::cli
