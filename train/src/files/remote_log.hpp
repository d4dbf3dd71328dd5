#pragma once

#include <chrono>
#include <string>
#include <string_view>

namespace troupe::train {

/// An object that grows. A store cannot append, so all of it is kept in memory and uploaded now and then.
class RemoteLog {
 public:
  /// Starts from what the object holds, if there is one.
  explicit RemoteLog(std::string uri);
  RemoteLog(const RemoteLog&) = delete;
  RemoteLog& operator=(const RemoteLog&) = delete;
  /// Tries to upload what is left.
  ~RemoteLog();

  void append(std::string_view text);
  /// Returns once the store has everything.
  void upload();

 private:
  void upload_if_possible() noexcept;

  std::string uri_;
  std::string content_;
  std::size_t uploaded_ = 0;
  std::chrono::steady_clock::time_point next_upload_;
  bool store_failed_ = false;
};

}  // namespace troupe::train
