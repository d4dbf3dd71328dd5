#include "hub/hub_client.hpp"

#include "files/json.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace troupe::train::hub {
namespace {

constexpr std::size_t most_listing_bytes = std::size_t{32} << 20U;

template <class Work>
auto with_retries(Retries retries, const Work& work) {
  while (true) {
    try {
      return work();
    } catch (const TransientError& error) {
      retries.wait_after(error);
    }
  }
}

/// From `Retry-After: 30`, or from the hub's own `RateLimit: "api";r=0;t=30`.
std::chrono::seconds requested_wait(const HttpResponse& response) {
  auto seconds = parse_count(response.header("retry-after"));
  const std::string limit = response.header("ratelimit");
  if (const std::size_t at = limit.find(";t="); !seconds && response.status == 429 && at != std::string::npos)
    seconds = parse_count(limit.substr(at + 3, limit.find(';', at + 1) - at - 3));
  return std::chrono::seconds{std::min<std::uint64_t>(seconds.value_or(0), 86'400)};
}

std::string unquoted_etag(std::string_view etag) {
  if (etag.starts_with("W/")) etag.remove_prefix(2);
  if (etag.size() >= 2 && etag.front() == '"' && etag.back() == '"') etag = etag.substr(1, etag.size() - 2);
  return std::string{etag};
}

}  // namespace

void Retries::wait_after(const TransientError& error) {
  if (++failures_ >= settings_->attempts)
    throw IoError{fmt::format("{}; gave up after {} tries", error.what(), failures_)};
  const std::chrono::milliseconds doubled = settings_->first_pause * (1U << std::min(failures_ - 1, 16));
  const std::chrono::milliseconds pause =
      std::min(std::max<std::chrono::milliseconds>(doubled, error.retry_after), settings_->longest_pause);
  listener_.notice(fmt::format("Trying again in {:g} s, because {}",
                               std::chrono::duration<double>{pause}.count(), error.what()));
  listener_.pause(pause);
}

HubClient::HubClient(ModelName name, const HubSettings& settings, Listener listener)
    : name_{std::move(name)},
      settings_{&settings},
      listener_{listener},
      origin_{origin_of(settings.endpoint).value()},
      http_{settings, listener} {}

Listing HubClient::list(bool retry) {
  return retry ? with_retries({*settings_, listener_}, [&] { return list_once(); }) : list_once();
}

RemoteFile HubClient::describe(const Listing& listing, const std::string& file) {
  return with_retries({*settings_, listener_}, [&] { return describe_once(listing, file); });
}

void HubClient::get(const RemoteFile& file, std::uint64_t first_byte,
                    std::function<void(const HttpResponse&, std::string_view)> on_body) {
  // Each try starts at the hub, since the signed address that it redirects to expires.
  require_success(http_.send({.url = file.url,
                              .longest_silence = settings_->download_timeout,
                              .first_byte = first_byte,
                              .on_body = std::move(on_body)}),
                  file.name);
}

HttpRequest HubClient::metadata_request(std::string url) const {
  return {.url = std::move(url),
          .longest_silence = settings_->metadata_timeout,
          .longest_time = 6 * settings_->metadata_timeout};
}

Listing HubClient::list_once() {
  const std::string source = "the answer of " + origin_;
  std::string text;
  HttpRequest request =
      metadata_request(fmt::format("{}/api/models/{}/revision/{}?blobs=true", settings_->endpoint,
                                   name_.repository, url_encoded(name_.revision)));
  request.on_body = [&](const HttpResponse&, std::string_view piece) {
    text += piece;
    if (text.size() > most_listing_bytes)
      throw InvalidData{fmt::format("{} is longer than {} bytes", source, most_listing_bytes)};
  };
  require_success(http_.send(request), "");

  const Json root = JsonField::parse(text, source);
  const JsonField model{root, source};
  Listing listing{.commit = model["sha"].text()};
  if (!is_hash(listing.commit)) model["sha"].refuse("the hash of a commit");
  if (is_hash(name_.revision) && listing.commit != name_.revision)
    model["sha"].refuse("the commit that was asked for");
  for (const JsonField& file : model["siblings"].items()) {
    std::optional<std::uint64_t>& size = listing.files[file["rfilename"].text()];
    if (file.has("size")) size = file["size"].count();
  }
  return listing;
}

RemoteFile HubClient::describe_once(const Listing& listing, const std::string& file) {
  HttpRequest request = metadata_request(fmt::format("{}/{}/resolve/{}/{}", settings_->endpoint,
                                                     name_.repository, listing.commit, url_encoded(file)));
  // A large file lies on another server, whose ETag is not the checksum. The hub's redirect has the right
  // one.
  std::string etag;
  std::optional<std::uint64_t> size;
  const auto read_linked = [&](const HttpResponse& response) {
    if (etag.empty()) etag = response.header("x-linked-etag");
    if (!size) size = parse_count(response.header("x-linked-size"));
    return etag.empty() || !size;
  };
  request.on_redirect = read_linked;
  const HttpResponse response = http_.send(request);
  if (response.status / 100 != 3) require_success(response, file);
  read_linked(response);
  etag = unquoted_etag(etag.empty() ? response.header("etag") : etag);
  if (!size) size = parse_count(response.header("content-length"));
  if (!size) size = listing.files.at(file);

  if (!is_plain_file_name(etag)) {
    throw InvalidData{fmt::format("{} gives {} the ETag \"{}\", which cannot name a file in the cache",
                                  origin_, file, printable(etag))};
  }
  if (!size) throw InvalidData{fmt::format("{} does not give the size of {}", origin_, file)};
  return {.name = file, .url = request.url, .etag = etag, .size = *size};
}

std::string HubClient::token_advice() const {
  return settings_->token.empty()
             ? "set HF_TOKEN or run `hf auth login`"
             : fmt::format("check that the token in {} may read it", settings_->token_source);
}

void HubClient::require_success(const HttpResponse& response, const std::string& file) const {
  if (response.succeeded()) return;
  const long status = response.status;
  const std::string code = response.header("x-error-code");
  const std::string message = printable(response.header("x-error-message"));
  const std::string answer = fmt::format("HTTP {}{}{}", status, message.empty() ? "" : ": ", message);
  if (code == "GatedRepo") {
    throw AccessError{fmt::format("the model of that name is gated; ask for access at {}/{}, and {}", origin_,
                                  name_.repository, token_advice())};
  }
  if (code == "RevisionNotFound") {
    throw AccessError{fmt::format("{} on {} has no branch, tag or commit called {}", name_.repository,
                                  origin_, name_.revision)};
  }
  if (status == 401 && message.starts_with("Invalid credentials") && !settings_->token.empty()) {
    throw AccessError{fmt::format("{} does not accept the token in {}; replace it or run `hf auth login`",
                                  origin_, settings_->token_source)};
  }
  // The hub does not tell a private model from a missing one.
  if (code == "RepoNotFound" || (file.empty() && (status == 401 || status == 404))) {
    throw AccessError{fmt::format("{} has no such model; check the spelling, or if it is private, {}",
                                  origin_, token_advice())};
  }
  const std::string asked = file.empty() ? "the model" : file;
  if (status == 401 || status == 403) {
    throw AccessError{fmt::format("{} refuses access to {} ({}); if it is private or gated, {}", origin_,
                                  asked, answer, token_advice())};
  }
  const std::string failure = fmt::format("{} answered a request for {} with {}", origin_, asked, answer);
  if (status == 408 || status == 429 || status >= 500)
    throw TransientError{failure, requested_wait(response)};
  throw IoError{failure};
}

}  // namespace troupe::train::hub
