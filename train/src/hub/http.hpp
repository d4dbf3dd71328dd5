#pragma once

// HTTP requests, by libcurl.

#include <troupe/runtime/error.hpp>

#include "hub/listener.hpp"
#include "hub/settings.hpp"

#include <map>
#include <memory>
#include <optional>

namespace troupe::train::hub {

/// A failure that a retry may fix.
class TransientError : public IoError {
 public:
  explicit TransientError(const std::string& message, std::chrono::seconds wait = {})
      : IoError{message}, retry_after{wait} {}

  std::chrono::seconds retry_after;  ///< How long the server asks the client to wait.
};

struct HttpResponse {
  long status = 0;
  std::map<std::string, std::string> headers;  ///< By lower-case name.

  [[nodiscard]] bool succeeded() const { return status == 200 || status == 206; }
  /// Empty if there is no such header.
  [[nodiscard]] std::string header(const std::string& name) const {
    return headers.contains(name) ? headers.at(name) : "";
  }
};

struct HttpRequest {
  std::string url;
  std::chrono::milliseconds longest_silence{};
  std::chrono::milliseconds longest_time{};  ///< 0 for no limit.
  std::uint64_t first_byte = 0;
  /// Gets the body of a successful response, piece by piece. Without it, the request is a HEAD.
  std::function<void(const HttpResponse&, std::string_view)> on_body;
  /// Sees each redirect, and returns whether to follow it. Without it, all are followed.
  std::function<bool(const HttpResponse&)> on_redirect;
};

/// Sends one request at a time, and keeps its connections open between them.
///
/// HUB-1 (the token does not leak): the token is sent only to the scheme, host and port of the endpoint.
class HttpClient {
 public:
  /// `settings` must outlive it.
  HttpClient(const HubSettings& settings, Listener listener);

  /// Returns the last response, whatever its status. Throws TransientError if the network fails, IoError if
  /// another try would not help, and whatever the request's functions throw.
  [[nodiscard]] HttpResponse send(const HttpRequest& request);

 private:
  [[nodiscard]] HttpResponse send_to(const std::string& url, const HttpRequest& request);

  const HubSettings* settings_;
  Listener listener_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

/// Such as "https://huggingface.co", with the port if it is unusual. Nothing unless `url` is HTTP or HTTPS.
[[nodiscard]] std::optional<std::string> origin_of(const std::string& url);

/// `text` as one part of a URL's path.
[[nodiscard]] std::string url_encoded(std::string_view text);

// For the values of headers and of environment variables.
[[nodiscard]] std::string lower_case(std::string_view text);
[[nodiscard]] std::string_view trimmed(std::string_view text);
/// Nothing unless all of `text` is a whole number.
[[nodiscard]] std::optional<std::uint64_t> parse_count(std::string_view text);

}  // namespace troupe::train::hub
