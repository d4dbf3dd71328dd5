#pragma once

#include <cstdio>
#include <memory>
#include <string>
#include <unordered_set>

#include "protocol/job_messages.hpp"

namespace troupe::detail {

/// Writes calls to a file in the Trace Event format, which Perfetto and chrome://tracing open.
class Timeline {
 public:
  /// Throws if the file cannot be made.
  Timeline(const std::string& path, Time origin);

  void add(Address worker, const Span& span);
  /// Ends the file. Throws if any of it could not be written.
  void close();

 private:
  void write(const std::string& event);

  std::string path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  Time origin_;
  std::unordered_set<Address> named_;
  bool empty_ = true;
};

}  // namespace troupe::detail
