#pragma once

// Turns users' options into what the caller's side works with. Each throws InvalidArgument, naming the
// option, for a value that makes no sense.

#include <troupe/runtime/options.hpp>

#include "caller/call.hpp"
#include "protocol/actor_messages.hpp"

namespace troupe::detail {

/// With null `options`, the defaults. The inputs are left to fill.
CallSpec task_spec(const Code& function, const CallOptions* options, bool cluster_locality);
CallSpec method_spec(const Code& method, const MethodOptions& options);
ActorSpec actor_spec(const Code& constructor, const ActorOptions& options);
ActorExtras actor_extras(const Code& constructor, const ActorTraits& traits, const ActorOptions& options);
ReserveGroup group_request(const GroupOptions& options);

}  // namespace troupe::detail
