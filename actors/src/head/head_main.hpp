#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "protocol/address.hpp"

namespace troupe::detail {

inline constexpr std::string_view head_role = "head";

struct HeadSettings {
  Duration grace{};
  std::string state_folder;  ///< Empty on an embedded cluster, whose head has no port either.
  std::string node_socket;   ///< Where programs attach to node 1.
};

/// The descriptors that the head's process is started with.
namespace head_descriptor {
inline constexpr int link = 3;
inline constexpr int settings = 4;
inline constexpr int first_journal_file = 5;
inline constexpr int second_journal_file = 6;
/// These two are for a standalone cluster. The head accepts connections on the cluster's port, and passes
/// them to node 1, which carries their traffic whether or not the head runs.
inline constexpr int listener = 7;
inline constexpr int accepted = 8;
}  // namespace head_descriptor

/// The exit status of a head whose node has hung up, or whose successor would fail in the same way.
inline constexpr int head_fatal_status = 70;

/// Turns this process into the head. `service`, if there is one, runs beside it on the calling thread.
[[noreturn]] void run_head(const std::function<void(const std::string& node_socket)>& service);

}  // namespace troupe::detail
