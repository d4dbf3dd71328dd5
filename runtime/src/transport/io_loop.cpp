#include "transport/io_loop.hpp"

#include <poll.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "system/quiet_thread.hpp"

namespace troupe::detail {
namespace {

using namespace std::chrono_literals;

constexpr Duration longest_spin = 60us;
constexpr Duration spin_before_yielding = 2us;
constexpr Duration socket_check_interval = 30us;
constexpr Duration batch_time = 50us;
constexpr std::size_t batch_bytes = 32768;
constexpr Duration background_poll_interval = 1ms;

}  // namespace

void IoLoop::start() {
  background_ = quiet_thread("troupe-io", [this] { run_background(); });
}

void IoLoop::stop() {
  if (!background_.joinable()) return;
  {
    const Locked locked{*this};
    stopping_ = true;
    broken_ = true;
    background_signal_.notify_one();
    background_wakeup_.notify();
  }
  background_.join();
  const Locked locked{*this};
  ++follower_count_;
  while (has_leader_) await(followers_, never);
  --follower_count_;
  leader_wakeup_.close();
  background_wakeup_.close();
}

void IoLoop::close() {
  stop();
  const Locked locked{*this};
  transport_.close();
}

void IoLoop::send_last_messages() {
  const Time deadline = now() + 1s;
  do {
    transport_.flush_rings();
    transport_.flush_socket();
  } while (!transport_.flushed() && now() < deadline && usleep(100) == 0);
}

void IoLoop::nudge() {
  if (!nudged_.exchange(true)) wake_sleeper();
}

void IoLoop::wake_at(Time time) {
  if (time >= alarm_) return;
  alarm_ = time;
  wake_sleeper();
}

void IoLoop::wake_sleeper() {
  if (sleeper_.load() == nullptr) return;
  if (const EventFd* wakeup = sleeper_.exchange(nullptr)) wakeup->notify();
}

/// Makes the background thread check every millisecond whether it must take over the polling.
void IoLoop::wake_background() {
  ++foreground_polls_;
  if (sleeper_.load() == &background_wakeup_) wake_sleeper();
  if (std::exchange(background_parked_, false)) background_signal_.notify_one();
}

void IoLoop::settle() {
  if (nudged_.load(std::memory_order_relaxed)) nudged_.store(false);
  try {
    logic().run_deferred();
    while (!broken_ && transport_.receive_own(logic())) logic().run_deferred();
    if (!broken_) transport_.flush_rings();
  } catch (const Error& error) {
    if (!std::exchange(broken_, true)) logic().on_broken(error);
  }
  if (take_change()) {
    if (follower_count_ > 0) followers_.notify_all();
    if (sleeper_.load() == &leader_wakeup_) wake_sleeper();
  }
}

void IoLoop::flush() {
  settle();
  if (broken_ || transport_.socket_backlog() == 0) return;
  transport_.flush_socket();
  socket_flushed_ = now();
}

void IoLoop::unlock() {
  settle();
  if (!broken_ && transport_.socket_backlog() != 0) {
    // A lone message goes at once. In a burst, the next poll sends them together.
    if (transport_.socket_backlog() >= batch_bytes || now() - socket_flushed_ >= batch_time) {
      flush();
    } else {
      wake_sleeper();
      wake_background();
    }
  }
  mutex_.unlock();
}

Time IoLoop::roughly_now() {
  constexpr unsigned readings_shared = 16;
  timespec tick{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &tick);  // A fraction of the cost of the exact time.
  const bool has_ticked =
      Time{std::chrono::seconds{tick.tv_sec} + std::chrono::nanoseconds{tick.tv_nsec}} > rough_time_;
  if (has_ticked || ++rough_readings_ % readings_shared == 0) rough_time_ = now();
  return rough_time_;
}

bool IoLoop::step(Time now, bool check_sockets) {
  bool any = false;
  if (!broken_) {
    check_sockets = check_sockets || now - sockets_checked_ >= socket_check_interval;
    if (check_sockets) sockets_checked_ = now;
    try {
      batch_time_ = now;
      any = transport_.receive(logic(), check_sockets);
      batch_time_ = never;
      if (now >= alarm_) {
        alarm_ = never;
        transport_.on_time();
        logic().on_time();
      }
    } catch (const Error& error) {
      batch_time_ = never;
      broken_ = true;
      logic().on_broken(error);
    }
  }
  flush();
  return any;
}

void IoLoop::poll() {
  if (has_leader_) return;
  wake_background();
  transport_.wake_up();
  step(now(), false);
}

bool IoLoop::wait(const std::function<bool()>& done, Time deadline) {
  if (done()) return true;
  flush();
  while (has_leader_ && !done()) {
    if (now() >= deadline) return false;
    ++follower_count_;
    await(followers_, deadline);
    --follower_count_;
  }
  if (done()) return true;

  has_leader_ = true;
  wake_background();
  transport_.wake_up();
  const bool finished = lead(done, deadline);
  has_leader_ = false;
  wake_background();
  if (follower_count_ > 0) followers_.notify_all();
  return finished;
}

bool IoLoop::lead(const std::function<bool()>& done, Time deadline) {
  Time idle_since = now();
  bool slept = false;
  for (Time time = idle_since;; time = now()) {
    const bool any = step(time, std::exchange(slept, false) || transport_.has_just_sent_direct());
    if (done()) return true;
    if (time >= deadline) return false;
    if (any) idle_since = now();

    if (time - idle_since < spin_ || time < spin_until_) {
      // Only a ring answers soon enough to be worth keeping the core for.
      const bool yields = time - idle_since > spin_before_yielding || transport_.has_just_sent_direct();
      mutex_.unlock();
      // Yielding lets the other side run if it shares this core, and costs little if it does not.
      if (yields) sched_yield();
      mutex_.lock();
      continue;
    }
    sleep(leader_wakeup_, deadline);
    slept = true;
    // Spin longer if that would have saved this sleep, and less if it would not.
    spin_ = now() - idle_since < longest_spin ? std::min(longest_spin, (2 * spin_) + 5us) : spin_ / 2;
  }
}

void IoLoop::sleep(const EventFd& wakeup, Time deadline) {
  sleeper_.store(&wakeup);
  if (!nudged_.load() && (broken_ || transport_.prepare_to_sleep())) {
    const Time until = broken_ ? deadline : std::min(deadline, alarm_);
    const bool naps = transport_.was_short_of_descriptors();
    const Duration left = std::clamp<Duration>(until - now(), 0s, naps ? background_poll_interval : 1h);
    const timespec timeout{.tv_sec = left / 1s, .tv_nsec = (left % 1s).count()};
    std::array<pollfd, 2> watched{{{.fd = wakeup.descriptor(), .events = POLLIN},
                                   {.fd = broken_ || naps ? -1 : transport_.descriptor(), .events = POLLIN}}};
    mutex_.unlock();
    ppoll(watched.data(), watched.size(), &timeout, nullptr);
    if (watched[0].revents != 0) wakeup.clear();
    mutex_.lock();
  }
  // A leader may have taken over from the background thread, and be asleep itself by now.
  const EventFd* own = &wakeup;
  sleeper_.compare_exchange_strong(own, nullptr);
  if (&wakeup == &leader_wakeup_ || !has_leader_) transport_.wake_up();
}

void IoLoop::await(std::condition_variable& signal, Time deadline) {
  std::unique_lock lock{mutex_, std::adopt_lock};
  if (deadline == never) {
    signal.wait(lock);  // NOLINT(*-spuriously-wake-up-*): every caller loops.
  } else {
    signal.wait_until(lock, deadline);
  }
  lock.release();
}

void IoLoop::run_background() {
  const std::lock_guard lock{mutex_};
  std::uint64_t polls_seen = 0;
  while (!stopping_) {
    const bool foreground_about = std::exchange(polls_seen, foreground_polls_) != foreground_polls_;
    if (foreground_about) {
      await(background_signal_, now() + background_poll_interval);
      if (!has_leader_) step(now(), true);
    } else if (has_leader_) {
      background_parked_ = true;
      await(background_signal_, never);
    } else if (!step(now(), true)) {
      sleep(background_wakeup_, never);
    } else {
      const Unlocked others_turn{*this};
      sched_yield();
    }
  }
}

}  // namespace troupe::detail
