#include "hub/listener.hpp"

#include <troupe/runtime/error.hpp>

#include <algorithm>
#include <thread>

namespace troupe::train::hub {

void Listener::progress(const DownloadProgress& progress) const {
  if (options_->on_progress) options_->on_progress(progress);
}

void Listener::notice(const std::string& sentence) const {
  if (options_->on_notice) options_->on_notice(sentence);
}

void Listener::check_stop() const {
  if (options_->stop_requested && options_->stop_requested())
    throw Cancelled{"The download was stopped, and will go on from here next time"};
}

void Listener::pause(std::chrono::milliseconds time) const {
  constexpr std::chrono::milliseconds slice{100};
  for (; time.count() > 0; time -= slice) {
    check_stop();
    std::this_thread::sleep_for(std::min(time, slice));
  }
}

}  // namespace troupe::train::hub
