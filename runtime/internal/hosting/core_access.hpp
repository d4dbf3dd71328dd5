#pragma once

// What the code that hosts a driver may do with its Core. Callable from any thread.

#include <troupe/runtime/context.hpp>

#include <memory>
#include <string>
#include <string_view>

#include "protocol/frame.hpp"

namespace troupe::detail {

/// Sends an encoded request, whose first field is a ticket for this to fill in. Returns the encoded answer.
std::string ask_encoded(Core& core, Address to, Kind kind, std::string request);

/// Sends a request, and blocks the thread for its answer.
template <class Request, Takes<Request> To>
typename Request::Response ask(Core& core, To to, const Request& request) {
  static_assert(requires { Request{Ticket{}}; }, "the ticket must be the first field");
  return wire::decode<typename Request::Response>(
      ask_encoded(core, to, kind_of<Request>, wire::encode(request)));
}

/// Whether the head has durable state, upgrades, topics and actors' logs. The first call waits for it.
[[nodiscard]] bool has_actor_services(Core& core);
/// Throws Unsupported, naming `feature`, if it has not.
void require_actor_services(Core& core, std::string_view feature);
/// Throws Unsupported if the head is of a release without a monitor. The first call waits for it.
void require_monitor(Core& core);

[[nodiscard]] bool is_connected(Core& core);
/// Whether this process is a fork of the one that made the core. A fork has none of the core's threads, and
/// must not touch the cluster.
[[nodiscard]] bool is_inherited(const Core& core);
/// Whether the caller is a continuation of `first` or of its latest successor.
[[nodiscard]] bool is_in_continuation(const Core& first);

/// Refuses new calls, and waits for the unfinished ones and their continuations. False if some are left.
bool drain(Core& core, Time deadline);
/// From now on, `first` passes new calls to `successor`. For one thread at a time.
void hand_over(Core& first, std::shared_ptr<Core> successor);
/// After `hand_over`. It takes the lock of each in turn.
void move_metrics(Core& lost, Core& successor);

/// The exception being handled, as the failure of `name`.
Failure current_failure(std::string_view name);

}  // namespace troupe::detail
