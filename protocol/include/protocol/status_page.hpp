#pragma once

#include <array>
#include <atomic>
#include <string_view>

#include "protocol/address.hpp"

namespace troupe::detail {

/// Set in a process that Troupe started: "node", "head", or "worker <node> <slot> <socket>".
inline constexpr const char* role_variable = "TROUPE_ROLE";

/// The descriptor at which a worker finds its StatusPage.
inline constexpr int status_page_descriptor = 3;

/// Memory that a worker shares with its node, which reads it after the worker's death. The worker may be
/// of an earlier release, so new fields go at the end.
struct StatusPage {
  /// ACTOR-1 (one live copy): a named or restartable actor runs only before this time. Heartbeats move it on,
  /// and the head waits for it to pass before it restarts the actors of a lost node.
  std::atomic<Duration::rep> serve_until;
  std::atomic<bool> paused;  ///< The worker has stopped itself, and needs SIGCONT when the time moves on.
  ObjectId running;
  std::array<char, 128> running_name;
  std::array<char, 16384> stack;  ///< Written by the crash handler: a line per frame, "symbol\tfile:line".
  /// Before this time the worker outlives SIGTERM and SIGINT, because its node has had one too.
  std::atomic<Duration::rep> spared_until;
};

template <std::size_t Size>
std::string_view text_in(const std::array<char, Size>& field) {
  const std::string_view all{field.data(), Size};
  return all.substr(0, all.find('\0'));
}

}  // namespace troupe::detail
