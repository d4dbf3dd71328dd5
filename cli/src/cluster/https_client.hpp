#pragma once

#include "tls_socket.hpp"

#include <chrono>
#include <map>
#include <string>
#include <string_view>

namespace troupe::cli {

struct HttpCall {
  std::string host;
  int port = 0;
  std::string server;  ///< Its name in messages.
  std::string head;    ///< The request up to its body. It asks the server to close the connection.
  std::string_view body;
  std::string advice;  ///< For when it cannot be reached.

  [[nodiscard]] Disconnected unreachable() const { return Disconnected{"cannot reach " + server + advice}; }
};

struct HttpReply {
  std::string body;
  std::map<std::string, std::string> headers;
  int status = 0;
};

/// Throws Disconnected if the server cannot be reached, is silent for `timeout` or breaks off. Throws
/// IoError if it is not trusted, and then has sent it nothing.
[[nodiscard]] HttpReply call_over_tls(const HttpCall& call, const TlsContext& context,
                                      std::chrono::milliseconds timeout);

}  // namespace troupe::cli
