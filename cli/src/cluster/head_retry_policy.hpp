#pragma once

#include "home.hpp"

#include <atomic>
#include <chrono>
#include <functional>
#include <span>
#include <string>

namespace troupe::cli {

/// In every answer of the API: the seconds for which the cluster waits for a silent head.
inline constexpr const char* head_grace_header = "Troupe-Head-Grace";

/// What a command does when the head takes its connection but does not answer.
enum class WhenStalled : bool { Fail, Wait };

/// What a command knows of a head before that has answered.
struct HeadEvidence {
  bool exists = false;  ///< The address is known to be right.
  /// Set if the head is on this machine: whether its daemon still runs.
  std::function<bool()> daemon_runs;
};

/// Lets commands with this home know that these addresses are its head's.
void record_head_addresses(const Home& home, std::span<const std::string> addresses);
[[nodiscard]] HeadEvidence evidence_of_head(const Home& home, const std::string& address);

/// Repeats a command's requests while the head restarts or stalls, and says on standard error why it waits.
/// An address that is not known to be a head's gets a second at most. Callable from any thread.
class HeadRetryPolicy {
 public:
  HeadRetryPolicy(WhenStalled when_stalled, HeadEvidence evidence);

  enum class Request : std::uint8_t {
    Greeting,  ///< It retries by itself for long enough, unless the head is known to exist.
    Short,
    Upload,  ///< It may take long although the head is well.
  };
  /// Runs `attempt` until it no longer throws Disconnected, or until the head counts as gone.
  void repeat(Request request, const std::function<void()>& attempt);
  /// The head has answered, and its cluster waits this long for it.
  void learn_grace(std::chrono::seconds grace);

 private:
  [[nodiscard]] std::chrono::seconds refusal_timeout(Request request) const;
  /// Throws if the command is not to wait, and there is more to say than `error` does.
  void explain_if_giving_up(const std::exception& error, bool met_silence) const;

  WhenStalled when_stalled_;
  std::function<bool()> daemon_runs_;
  std::atomic<bool> exists_;
  std::atomic<std::chrono::seconds> grace_;
};

}  // namespace troupe::cli
