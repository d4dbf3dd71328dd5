#include <troupe/runtime/promise.hpp>

#include "core.hpp"
#include "types/exceptions.hpp"

namespace troupe::detail {

PromiseState::PromiseState(const Context& context) {
  Core& core = context.core();
  const EventLoop::Locked locked{core.loop};
  core.loop.check_connected();
  object_ = core.caller.objects.make();
  core.caller.promises.insert(object_);
}

PromiseState::~PromiseState() {
  auto& core = static_cast<Core&>(*object_->home);
  if (core.is_inherited()) return;
  const EventLoop::Locked locked{core.loop};
  core.caller.promises.erase(object_);
  core.caller.objects.fail(object_, {ErrorCode::Cancelled, "a promise was dropped before it had a value"});
}

bool PromiseState::set_value(Encodable value) {
  Core& core = Core::of(object_);
  {
    const EventLoop::Locked locked{core.loop};
    if (object_->settled) return false;  // After a shutdown there is no store to encode into.
  }
  Payload payload = core.store.encode(value, core.transport.self());
  const EventLoop::Locked locked{core.loop};
  const bool is_first = !object_->settled;
  core.caller.objects.settle(object_, std::move(payload));
  return is_first;
}

bool PromiseState::set_error(const std::exception_ptr& error) {
  if (!error) throw InvalidArgument{"set_error was given no exception"};
  Failure failure;
  try {
    std::rethrow_exception(error);
  } catch (...) {
    failure = current_failure("a promise", Core::of(object_).code);
  }
  Core& core = Core::of(object_);
  const EventLoop::Locked locked{core.loop};
  const bool is_first = !object_->settled;
  core.caller.objects.fail(object_, std::move(failure));
  return is_first;
}

}  // namespace troupe::detail
