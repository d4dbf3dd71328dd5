#include "monitoring/unread_failures.hpp"

#include <fmt/core.h>

namespace troupe::detail {
namespace {

constexpr std::chrono::seconds unread_period{10};
constexpr std::size_t max_unread_told = 3;

}  // namespace

void UnreadFailures::add(const std::string& message) {
  if (quiet_until_ == never) {
    quiet_until_ = clock_.now() + unread_period;
    clock_.wake_at(quiet_until_);
  }
  if (told_.size() < max_unread_told && told_.insert(message).second) {
    reports_.send_at_once("nobody read this failure: " + message);
  } else {
    ++untold_;
  }
}

void UnreadFailures::on_time() {
  if (quiet_until_ != never && clock_.reached(quiet_until_)) sum_up();
}

void UnreadFailures::sum_up() {
  if (untold_ > 0)
    reports_.send_at_once(fmt::format("nobody read {} more failure{}", untold_, untold_ > 1 ? "s" : ""));
  told_.clear();
  untold_ = 0;
  quiet_until_ = never;
}

}  // namespace troupe::detail
