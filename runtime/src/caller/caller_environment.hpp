#pragma once

#include <string>
#include <utility>

#include "protocol/environment.hpp"

namespace troupe::detail {

class CallRecorder;

/// The services and settings that the parts of a Caller share.
struct CallerEnvironment {
  Transport& transport;
  Clock& clock;
  Watcher& watcher;
  JobId job;
  Duration warn_after;
  CallRecorder* recorder = nullptr;

  [[nodiscard]] Address self() const { return transport.self(); }
  void warn(std::string text) const { transport.send(job.driver, Log::warning(std::move(text))); }
};

}  // namespace troupe::detail
