#pragma once

#include "cluster/http_server.hpp"
#include "openai_request.hpp"
#include "serve_metrics.hpp"

#include <atomic>

namespace troupe::cli {

/// The most requests for completions that are open at once, whatever the pool could take. Each has threads.
inline constexpr std::size_t most_open_requests = 1024;

/// The routes of `troupe serve`. Callable from any thread.
class ModelApi {
 public:
  /// `pool` must outlive this. With an empty `key`, it answers only programs that address it as loopback.
  ModelApi(ServedModel served, const train::EnginePool& pool, const std::string& key);

  [[nodiscard]] HttpResponse answer(const HttpRequest& request);

  /// Refuses new requests from now on.
  void begin_stopping() { stopping_ = true; }
  /// Ends the open ones with an error.
  void abort_requests() { aborting_ = true; }
  [[nodiscard]] std::size_t open_requests() const { return open_requests_; }

 private:
  class CompletionCall;

  [[nodiscard]] HttpResponse route(const HttpRequest& request);
  void require_access(const HttpRequest& request) const;
  [[nodiscard]] HttpResponse health() const;
  [[nodiscard]] HttpResponse complete(Endpoint endpoint, const HttpRequest& request);

  ServedModel served_;
  const train::EnginePool& pool_;
  std::string key_digest_;  ///< Empty without a key.
  std::int64_t created_;
  ServeMetrics metrics_;
  std::atomic<std::size_t> open_requests_ = 0;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> aborting_ = false;
};

/// Whether a host's name or address, without a port, always means this machine.
[[nodiscard]] bool is_loopback_host(const std::string& host);

}  // namespace troupe::cli
