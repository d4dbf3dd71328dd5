#include "storage/s3_client.hpp"

#include <troupe/datasets/object_store.hpp>
#include <troupe/runtime/error.hpp>

#include <arrow/filesystem/s3fs.h>
#include <arrow/util/io_util.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <mutex>
#include <random>
#include <set>

namespace troupe::datasets::s3 {
namespace {

constexpr std::string_view s3_scheme = "s3://";

/// Empty if it is not set.
std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string first_variable(const char* name, const char* other) {
  return variable(variable(name).empty() ? other : name);
}

int count_variable(const char* name, int usual, int most) {
  const std::string text = variable(name);
  if (text.empty()) return usual;
  int count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc{} || end != text.data() + text.size() || count < 1 || count > most)
    throw InvalidArgument{fmt::format("{} is {}; it must be a whole number from 1 to {}", name, text, most)};
  return count;
}

std::string endpoint_variable() {
  const char* name = variable("AWS_ENDPOINT_URL_S3").empty() ? "AWS_ENDPOINT_URL" : "AWS_ENDPOINT_URL_S3";
  std::string url = variable(name);
  if (url.empty()) return url;
  url.erase(url.find_last_not_of('/') + 1);
  if (url.starts_with("http://") || url.starts_with("https://")) return url;
  throw InvalidArgument{
      fmt::format("{} is {}; it must be a URL that starts with https:// or http://", name, variable(name))};
}

/// Arrow's own TLS library looks only where the system that built it keeps its certificates.
std::string certificates_file() {
  if (std::string chosen = first_variable("AWS_CA_BUNDLE", "SSL_CERT_FILE"); !chosen.empty()) return chosen;
  for (const char* usual : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"}) {
    if (access(usual, R_OK) == 0) return usual;
  }
  return "";
}

/// The waits double from 0.1 s to 5 s. Each is shortened by up to half, so that workers do not return at
/// once.
class Backoff final : public arrow::fs::S3RetryStrategy {
 public:
  explicit Backoff(int attempts) : attempts_{attempts} {}

  bool ShouldRetry(const AWSErrorDetail& error, std::int64_t retries) override {
    return retries + 1 < attempts_ && (error.should_retry || error.exception_name.starts_with("SlowDown"));
  }

  std::int64_t CalculateDelayBeforeNextRetry(const AWSErrorDetail& /*error*/, std::int64_t retries) override {
    const int longest = std::min(100 << std::min<std::int64_t>(retries, 6), 5000);
    std::random_device entropy;
    return std::uniform_int_distribution{longest / 2, longest}(entropy);
  }

 private:
  int attempts_;
};

/// Its constructor makes Arrow's static objects, so those outlive it at exit, as finalising needs.
class Connection {
 public:
  Connection() {
    if (const arrow::Status started = arrow::fs::EnsureS3Initialized(); !started.ok()) {
      file_system_ = started;
      return;
    }
    options_ = arrow::fs::S3Options::Defaults();
    arrow::fs::S3Options& options = *options_;
    options.region = first_variable("AWS_REGION", "AWS_DEFAULT_REGION");
    if (const std::size_t mark = endpoint_.find("://"); mark != std::string::npos) {
      options.scheme = endpoint_.substr(0, mark);
      options.endpoint_override = endpoint_.substr(mark + 3);
    }
    options.connect_timeout = timeout_;
    options.request_timeout = timeout_;  // libcurl takes it as the longest time without progress.
    options.retry_strategy = std::make_shared<Backoff>(attempts_);
    options.allow_delayed_open = true;  // So that a small object is one PUT.
    options.tls_ca_file_path = certificates_file();
    file_system_ = arrow::fs::S3FileSystem::Make(options);
  }

  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  ~Connection() {
    file_system_ = arrow::Status::Cancelled("the program is ending");
    options_.reset();
    if (finalises_) std::ignore = arrow::fs::EnsureS3Finalized();
  }

  [[nodiscard]] arrow::fs::FileSystem& file_system() const {
    if (!file_system_.ok()) throw IoError{"cannot use S3: " + file_system_.status().message()};
    return **file_system_;
  }

  [[nodiscard]] std::string place() const { return endpoint_.empty() ? "AWS" : endpoint_; }
  [[nodiscard]] std::string tries() const {
    return fmt::format("{} attempt{}", attempts_, attempts_ == 1 ? "" : "s");
  }
  [[nodiscard]] int timeout() const { return timeout_; }
  [[nodiscard]] bool has_credentials() const { return options_ && !options_->GetAccessKey().empty(); }

 private:
  std::string endpoint_ = endpoint_variable();
  int attempts_ = count_variable("AWS_MAX_ATTEMPTS", 10, 100);
  int timeout_ = count_variable("TROUPE_S3_TIMEOUT", 15, 3600);
  bool finalises_ = !arrow::fs::IsS3Initialized();  ///< A program that started S3 itself also ends it.
  std::optional<arrow::fs::S3Options> options_;
  arrow::Result<std::shared_ptr<arrow::fs::S3FileSystem>> file_system_;
};

const Connection& connection() {
  static const Connection only;
  return only;
}

std::string bucket_of(const std::string& uri) {
  const std::string key = key_of(uri);
  return key.substr(0, key.find('/'));
}

std::string no_such_bucket(const std::string& uri) {
  return fmt::format("the bucket {} does not exist at {}", bucket_of(uri), connection().place());
}

bool mentions(const std::string& message, std::initializer_list<std::string_view> codes) {
  // What comes before this holds the key, which may be any text.
  const std::size_t from = message.rfind("AWS Error ");
  return std::ranges::any_of(
      codes, [&](std::string_view code) { return message.find(code, from) != std::string::npos; });
}

/// The answer to a HEAD has no body, so it cannot say why it refuses. The answer to a listing can.
std::string with_reason(const std::string& message, const std::string& uri) {
  if (!mentions(message, {"No response body"}) || !mentions(message, {"ACCESS_DENIED", "HTTP status 400"}))
    return message;
  arrow::fs::FileSelector nothing;
  nothing.base_dir = key_of(uri) + "/.troupe-probe";
  nothing.allow_not_found = true;
  const arrow::Status listed = client().GetFileInfo(nothing).status();
  return listed.ok() ? message : listed.message();
}

/// Arrow keeps S3's error code only as a part of its message.
std::string cause_in(const std::string& message) {
  const Connection& store = connection();
  constexpr std::string_view operation_mark = " operation: ";
  const std::size_t mark = message.rfind(operation_mark);
  if (mark == std::string::npos) return message;
  std::string detail = message.substr(mark + operation_mark.size());
  if (constexpr std::string_view noise = "Unable to parse ExceptionName: "; detail.starts_with(noise))
    detail.erase(0, noise.size());
  if (mentions(message, {"INVALID_ACCESS_KEY_ID"}))
    return fmt::format("the access key is not known at {}; check AWS_ACCESS_KEY_ID or the profile",
                       store.place());
  if (mentions(message, {"SIGNATURE_DOES_NOT_MATCH"})) {
    return fmt::format(
        "the secret key is wrong for this access key at {}; check AWS_SECRET_ACCESS_KEY or the profile",
        store.place());
  }
  if (mentions(message, {"ACCESS_DENIED"}) && !store.has_credentials()) {
    return "access is denied, and no credentials were found; set AWS_ACCESS_KEY_ID and "
           "AWS_SECRET_ACCESS_KEY, "
           "or AWS_PROFILE";
  }
  if (mentions(message, {"ACCESS_DENIED"}))
    return fmt::format("access is denied to these credentials at {} ({})", store.place(), detail);
  if (mentions(message, {"curlCode: 28"})) {
    return fmt::format("the store at {} did not answer for {} s, after {}", store.place(), store.timeout(),
                       store.tries());
  }
  if (mentions(message, {"NETWORK_CONNECTION"})) {
    return fmt::format("the store at {} cannot be reached, or breaks the connection, after {} ({})",
                       store.place(), store.tries(), detail);
  }
  if (mentions(message, {"SLOW_DOWN", "SlowDown", "THROTTLING", "SERVICE_UNAVAILABLE", "HTTP status 503"}))
    return fmt::format("the store at {} is still throttling or unavailable after {}", store.place(),
                       store.tries());
  if (detail.starts_with("No response body")) return message;
  return fmt::format("the store at {} answers: {}", store.place(), detail);
}

}  // namespace

arrow::fs::FileSystem& client() { return connection().file_system(); }

std::string key_of(const std::string& uri) { return normal_uri(uri).substr(s3_scheme.size()); }

arrow::Status explained(const arrow::Status& status, const std::string& uri) {
  if (!status.IsIOError()) return status;
  const std::string message = with_reason(status.message(), uri);
  if (mentions(message, {"NO_SUCH_BUCKET"}))
    return arrow::internal::IOErrorFromErrno(ENOENT, no_such_bucket(uri));
  if (mentions(message, {"NO_SUCH_KEY"}))
    return arrow::internal::IOErrorFromErrno(ENOENT, "the object no longer exists");
  return arrow::internal::IOErrorFromErrno(EIO, cause_in(message));
}

void require_ok(const arrow::Status& status, const std::string& uri) {
  if (status.ok()) return;
  const std::string message = fmt::format("{}: {}", uri, status.message());
  if (status.IsOutOfMemory()) throw OutOfMemory{message};
  if (arrow::internal::ErrnoFromStatus(status) == ENOENT) throw NotFound{message};
  throw IoError{message};
}

void require_bucket(const std::string& uri) {
  static std::mutex mutex;
  static std::set<std::string> seen;
  const std::string bucket = bucket_of(uri);
  if (const std::lock_guard lock{mutex}; seen.contains(bucket)) return;
  // Credentials that are good for only some keys are refused here, which shows that the bucket exists.
  const auto info = client().GetFileInfo(bucket);
  if (info.ok() && info->type() == arrow::fs::FileType::NotFound)
    throw NotFound{fmt::format("{}: {}", uri, no_such_bucket(uri))};
  const std::lock_guard lock{mutex};
  seen.insert(bucket);
}

}  // namespace troupe::datasets::s3

namespace troupe::datasets {

bool is_remote(std::string_view path) { return path.starts_with(s3::s3_scheme); }

std::string normal_uri(std::string_view uri) {
  if (!is_remote(uri)) throw InvalidArgument{fmt::format("{} does not start with s3://", uri)};
  std::string_view key = uri.substr(s3::s3_scheme.size());
  while (key.ends_with('/')) key.remove_suffix(1);
  const std::string parts = fmt::format("/{}/", key);
  if (parts.starts_with("//"))
    throw InvalidArgument{fmt::format("{} names no bucket; write s3://bucket/key", uri)};
  for (const char* odd : {"//", "/./", "/../"}) {
    if (parts.find(odd) != std::string::npos)
      throw InvalidArgument{fmt::format(R"({} has a part that is empty, "." or "..")", uri)};
  }
  return fmt::format("{}{}", s3::s3_scheme, key);
}

}  // namespace troupe::datasets
