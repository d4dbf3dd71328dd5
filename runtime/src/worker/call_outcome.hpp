#pragma once

#include <optional>
#include <utility>

#include "core.hpp"

namespace troupe::detail {

/// The outcome of a call, on its way to the caller.
struct CallOutcome {
  Address caller;
  CallId call{};
  Payload value;
  std::optional<Failure> failure;

  /// These two need the lock.
  void drop_value(Core& core) {
    if (value.block) core.transport.send(store_at(value.block->node), FreeBlock{value.block->id});
    value = {};
  }
  void send(Core& core) {
    if (failure) drop_value(core);
    core.transport.send(caller, CallDone{call, core.caller.objects.send(value, caller), std::move(failure)});
  }
};

}  // namespace troupe::detail
