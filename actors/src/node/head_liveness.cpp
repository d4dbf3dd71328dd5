#include "node/head_liveness.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "heartbeats.hpp"

namespace troupe::detail {
namespace {

/// However short the grace, the head gives a node up before the node gives the head up.
constexpr Duration min_head_timeout = longest_silence + serving_time;
constexpr std::int64_t heartbeats_before_warning = serving_time / heartbeat_interval;

double in_seconds(Duration time) { return std::chrono::duration<double>{time}.count(); }

}  // namespace

/// It counts heartbeats and not time, so that a machine that was suspended does not blame the head.
bool HeadLiveness::send_heartbeat_if_due() {
  if (!clock_.reached(next_heartbeat_)) return false;
  if (joined_) ++unanswered_heartbeats_;
  const Duration timeout = head_timeout();
  if (unanswered_heartbeats_ > timeout / heartbeat_interval) {
    transport_.send(
        router_at(transport_.self().node),
        LeaveCluster{fmt::format("the head was silent for {:g} s, so node {} gave it up", in_seconds(timeout),
                                 troupe::to_string(transport_.self().node))});
  } else if (unanswered_heartbeats_ == heartbeats_before_warning + 1) {
    processes_.tell_drivers(silence_warning());
  }
  transport_.send(head_address, Heartbeat{clock_.now()});
  next_heartbeat_ = clock_.now() + heartbeat_interval;
  clock_.wake_at(next_heartbeat_);
  return true;
}

void HeadLiveness::warn_if_head_is_silent(Address driver) {
  if (is_head_silent()) transport_.send(driver, silence_warning());
}

Duration HeadLiveness::head_timeout() const { return std::max(head_grace_, min_head_timeout); }

bool HeadLiveness::is_head_silent() const { return unanswered_heartbeats_ > heartbeats_before_warning; }

Log HeadLiveness::silence_warning() const {
  return Log::warning(
      fmt::format("the head is silent, and node {} waits for it for up to {:g} s. Until then nothing new is "
                  "placed, and {} pause",
                  troupe::to_string(transport_.self().node), in_seconds(head_timeout()),
                  head_grace_ > Duration::zero() ? "named or restartable actors" : "actors"));
}

void HeadLiveness::on(Address /*from*/, const HeadGrace& message) { head_grace_ = message.time; }

void HeadLiveness::on(Address /*from*/, const Heartbeat& message) {
  if (is_head_silent()) processes_.tell_drivers(Log::warning("the head answers again"));
  unanswered_heartbeats_ = 0;
  // Answers can overtake each other when a link moves to a new connection.
  latest_answered_ = std::max(latest_answered_, message.sent);
  launcher_.allow_serving(latest_answered_ + serving_time);
}

}  // namespace troupe::detail
