#pragma once

// The requests that the hub understands, and what its answers mean.

#include "hub/http.hpp"
#include "hub/names.hpp"

namespace troupe::train::hub {

/// The model is missing, private or gated, or the token is refused.
class AccessError : public NotFound {
 public:
  using NotFound::NotFound;
};

/// A model at one commit.
struct Listing {
  std::string commit;
  std::map<std::string, std::optional<std::uint64_t>> files;  ///< With sizes, which a mirror may leave out.
};

struct RemoteFile {
  std::string name;
  std::string url;
  std::string etag;  ///< Names the content. On the hub itself it is a checksum.
  std::uint64_t size = 0;
};

/// Retries one piece of work, with exponential backoff.
class Retries {
 public:
  Retries(const HubSettings& settings, Listener listener) : settings_{&settings}, listener_{listener} {}

  /// Gives a notice and pauses, or throws IoError if no try is left.
  void wait_after(const TransientError& error);
  /// For when a try has brought something new.
  void reset() { failures_ = 0; }

 private:
  const HubSettings* settings_;
  Listener listener_;
  int failures_ = 0;
};

/// Asks the hub about one model. A message of its errors is a clause in which "it" is the model.
class HubClient {
 public:
  /// `settings` must outlive it.
  HubClient(ModelName name, const HubSettings& settings, Listener listener);

  /// Looks up the revision. Tries only once unless `retry`.
  [[nodiscard]] Listing list(bool retry);

  [[nodiscard]] RemoteFile describe(const Listing& listing, const std::string& file);

  /// Tries once to get `file` from `first_byte` on. A server may send all of it instead, with the status 200.
  void get(const RemoteFile& file, std::uint64_t first_byte,
           std::function<void(const HttpResponse&, std::string_view)> on_body);

  /// The hub, for messages.
  [[nodiscard]] const std::string& origin() const { return origin_; }

 private:
  [[nodiscard]] Listing list_once();
  [[nodiscard]] RemoteFile describe_once(const Listing& listing, const std::string& file);
  [[nodiscard]] HttpRequest metadata_request(std::string url) const;
  /// `file` is empty for a request about the whole model.
  void require_success(const HttpResponse& response, const std::string& file) const;
  [[nodiscard]] std::string token_advice() const;

  ModelName name_;
  const HubSettings* settings_;
  Listener listener_;
  std::string origin_;
  HttpClient http_;
};

}  // namespace troupe::train::hub
