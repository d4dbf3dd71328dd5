#include "head_retry_policy.hpp"

#include <troupe/actors/cluster.hpp>

#include "processes.hpp"
#include "system/connection_errors.hpp"
#include "text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <memory>
#include <mutex>
#include <thread>

namespace troupe::cli {
namespace {

/// An attempt that fails sooner than this was refused or broken off. A later failure means that the head did
/// not answer.
constexpr std::chrono::milliseconds shortest_silence{2500};
constexpr std::chrono::seconds unknown_head_timeout{1};
/// A head that refuses connections for longer is not restarting: it has been stopped.
constexpr std::chrono::seconds head_restart_timeout{15};
constexpr std::chrono::milliseconds head_retry_interval{100};

Path head_addresses_file(const Home& home) { return home.folder() / "head" / "addresses"; }

/// Whether the head has answered and said no, as to a wrong token.
bool is_rejection(const Disconnected& error) {
  return dynamic_cast<const detail::ConnectionRejected*>(&error) != nullptr &&
         dynamic_cast<const detail::NotListening*>(&error) == nullptr;
}

/// Says once why a command waits: when asked to, or when an answer is overdue.
class WaitNotice {
 public:
  explicit WaitNotice(bool watch_time) {
    if (!watch_time) return;
    timer_ = std::jthread{[this](const std::stop_token& answered) {
      std::mutex mutex;
      std::unique_lock lock{mutex};
      std::condition_variable_any{}.wait_for(lock, answered, shortest_silence, [] { return false; });
      if (!answered.stop_requested()) say("does not answer");
    }};
  }

  void say(const char* why) {
    if (!said_.exchange(true)) std::fprintf(stderr, "The head %s. Waiting for it; jobs go on.\n", why);
  }

  void end() {
    timer_ = {};
    if (said_) std::fputs("The head is back.\n", stderr);
  }

 private:
  std::atomic<bool> said_ = false;
  std::jthread timer_;
};

}  // namespace

void record_head_addresses(const Home& home, std::span<const std::string> addresses) {
  std::string lines;
  for (const std::string& address : addresses) lines += address + "\n";
  replace_file(head_addresses_file(home), lines);
}

HeadEvidence evidence_of_head(const Home& home, const std::string& address) {
  const bool is_own_cluster = variable("TROUPE_JOB_ID") && variable("TROUPE_ADDRESS") == address;
  HeadEvidence evidence{.exists = is_own_cluster};
  try {
    for (const Daemon& daemon : home.daemons()) {
      if (daemon.kind != "head") {
        evidence.exists = evidence.exists || (!home.has_head_state() && home.remembered_head() == address);
        continue;
      }
      const std::string addresses = read_file(head_addresses_file(home));
      if (std::ranges::count(split(addresses, '\n'), address) == 0) continue;
      const auto process = std::make_shared<Descriptor>(watch_process(daemon.pid));
      return {true, [process] { return process->get() >= 0 && !process->ready_within(0); }};
    }
  } catch (const std::exception&) {
    return evidence;  // A command that is given an address needs no home that it can read.
  }
  return evidence;
}

HeadRetryPolicy::HeadRetryPolicy(WhenStalled when_stalled, HeadEvidence evidence)
    : when_stalled_{when_stalled},
      daemon_runs_{std::move(evidence.daemon_runs)},
      exists_{evidence.exists},
      grace_{std::chrono::ceil<std::chrono::seconds>(HeadOptions{}.head_grace)} {}

void HeadRetryPolicy::learn_grace(std::chrono::seconds grace) {
  grace_ = grace;
  exists_ = true;
}

std::chrono::seconds HeadRetryPolicy::refusal_timeout(Request request) const {
  if (!exists_) return request == Request::Greeting ? std::chrono::seconds{} : unknown_head_timeout;
  const bool will_return = daemon_runs_ && when_stalled_ == WhenStalled::Wait;
  return will_return ? grace_.load() : std::min(grace_.load(), head_restart_timeout);
}

void HeadRetryPolicy::explain_if_giving_up(const std::exception& error, bool met_silence) const {
  if (daemon_runs_ && !daemon_runs_()) {
    throw Disconnected{fmt::format(
        "{}. The head's daemon has ended, and its running jobs with it; head/log in TROUPE_HOME says why",
        error.what())};
  }
  if (met_silence && exists_ && when_stalled_ != WhenStalled::Wait) {
    throw Disconnected{
        fmt::format("{}. If the head is only stalled, jobs go on until its grace is over", error.what())};
  }
}

void HeadRetryPolicy::repeat(Request request, const std::function<void()>& attempt) {
  const bool waits_out_stalls = exists_ && when_stalled_ == WhenStalled::Wait;
  WaitNotice notice{waits_out_stalls && request != Request::Upload};
  const auto began = std::chrono::steady_clock::now();
  auto refused_since = began;
  while (true) {
    const auto tried = std::chrono::steady_clock::now();
    try {
      attempt();
      notice.end();
      return;
    } catch (const Disconnected& error) {
      if (is_rejection(error)) throw;
      const auto now = std::chrono::steady_clock::now();
      const bool met_silence = now - tried >= shortest_silence;
      explain_if_giving_up(error, met_silence);
      if (met_silence) {
        if (!waits_out_stalls || now - began >= grace_.load()) throw;
        refused_since = now;
        notice.say("does not answer");
      } else {
        if (now - refused_since >= refusal_timeout(request)) throw;
        if (exists_) notice.say("cannot be reached, and may be restarting");
      }
    }
    std::this_thread::sleep_for(head_retry_interval);
  }
}

}  // namespace troupe::cli
