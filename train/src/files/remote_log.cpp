#include "files/remote_log.hpp"

#include <troupe/datasets/files.hpp>

#include "files/output_file.hpp"

#include <algorithm>

namespace troupe::train {
namespace {

constexpr std::chrono::seconds log_upload_interval{10};
/// The pause after an upload is at least this many times as long as the upload took. Uploads then take at
/// most a twentieth of a run's time, even with a long log or a slow store.
constexpr int log_pause_factor = 20;

}  // namespace

RemoteLog::RemoteLog(std::string uri)
    : uri_{std::move(uri)}, next_upload_{std::chrono::steady_clock::now() + log_upload_interval} {
  if (path_exists(uri_)) content_ = datasets::InputFile{uri_}.read_some(0, SIZE_MAX);
  uploaded_ = content_.size();
}

RemoteLog::~RemoteLog() {
  if (!store_failed_) upload_if_possible();
}

void RemoteLog::append(std::string_view text) {
  content_ += text;
  const auto start = std::chrono::steady_clock::now();
  if (start < next_upload_) return;
  upload_if_possible();
  const auto end = std::chrono::steady_clock::now();
  next_upload_ =
      end + std::max<std::chrono::nanoseconds>(log_upload_interval, log_pause_factor * (end - start));
}

void RemoteLog::upload() {
  if (uploaded_ == content_.size()) return;
  store_failed_ = true;
  write_atomically(uri_, content_);
  store_failed_ = false;
  uploaded_ = content_.size();
}

void RemoteLog::upload_if_possible() noexcept {
  try {
    upload();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next `upload` sends it, or throws.
  }
}

}  // namespace troupe::train
