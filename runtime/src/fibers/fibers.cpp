#include "fibers/fibers.hpp"

#include <troupe/runtime/error.hpp>

#include <cxxabi.h>
#include <sys/mman.h>

#include <boost/context/detail/fcontext.hpp>
#include <cstring>

#include "system/posix.hpp"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace troupe::detail {

namespace context = boost::context::detail;

/// The per-thread state of exceptions in flight, as the Itanium C++ ABI lays it out. Each fiber needs
/// its own, or a wait inside a catch block would see another task's exception.
struct ExceptionState {
  void* caught = nullptr;
  unsigned int uncaught = 0;
};

struct Fiber {
  static constexpr std::size_t stack_bytes = std::size_t{8} << 20U;
  static constexpr std::size_t guard_bytes = std::size_t{64} << 10U;

  Fibers* owner = nullptr;
  Mapping stack{stack_bytes};
  context::fcontext_t other_side = nullptr;  ///< The fiber when it is away, and its thread when it runs.
  std::function<void()> job;
  Occupant* occupant = nullptr;
  bool suspended = false;
  ExceptionState exceptions;
  const void* thread_stack = nullptr;
  std::size_t thread_stack_bytes = 0;
};

namespace {

thread_local Fiber* running_fiber = nullptr;

// AddressSanitizer must be told when the stack changes.
#ifdef __SANITIZE_ADDRESS__
void announce_leaving(void** saved, const void* stack, std::size_t size) {
  __sanitizer_start_switch_fiber(saved, stack, size);
}
void announce_arrival(void* saved, const void** left, std::size_t* size) {
  __sanitizer_finish_switch_fiber(saved, left, size);
}
void forget_stack(const Mapping& stack) { __asan_unpoison_memory_region(stack.data(), stack.size()); }
#else
void announce_leaving(void** /*saved*/, const void* /*stack*/, std::size_t /*size*/) {}
void announce_arrival(void* /*saved*/, const void** /*left*/, std::size_t* /*size*/) {}
void forget_stack(const Mapping& /*stack*/) {}
#endif

void swap_exceptions(ExceptionState& saved) {
  std::swap(saved, *reinterpret_cast<ExceptionState*>(abi::__cxa_get_globals()));
}

void return_to_thread(Fiber& fiber) {
  void* saved = nullptr;
  announce_leaving(&saved, fiber.thread_stack, fiber.thread_stack_bytes);
  fiber.other_side = context::jump_fcontext(fiber.other_side, nullptr).fctx;
  announce_arrival(saved, &fiber.thread_stack, &fiber.thread_stack_bytes);
}

[[noreturn]] void fiber_main(context::transfer_t from) noexcept {
  Fiber& fiber = *static_cast<Fiber*>(from.data);
  fiber.other_side = from.fctx;
  announce_arrival(nullptr, &fiber.thread_stack, &fiber.thread_stack_bytes);
  while (true) {
    fiber.job();
    fiber.job = nullptr;
    return_to_thread(fiber);
  }
}

}  // namespace

Fibers::Fibers() = default;

Fibers::~Fibers() {
  for (const auto& fiber : all_) forget_stack(fiber->stack);
}

void Fibers::start(std::function<void()> job, Occupant* occupant) {
  if (idle_.empty()) {
    auto fiber = std::make_unique<Fiber>();
    if (mprotect(fiber->stack.data(), Fiber::guard_bytes, PROT_NONE) != 0)
      throw_errno("cannot guard a stack");
    fiber->owner = this;
    fiber->other_side =
        context::make_fcontext(fiber->stack.data() + Fiber::stack_bytes, Fiber::stack_bytes, &fiber_main);
    idle_.push_back(all_.emplace_back(std::move(fiber)).get());
  }
  Fiber& fiber = *idle_.back();
  idle_.pop_back();
  fiber.job = std::move(job);
  fiber.occupant = occupant;
  enter(fiber);
}

bool Fibers::run_next() {
  if (!woken_.empty()) {
    Fiber* fiber = woken_.front();
    woken_.pop_front();
    enter(*fiber);
    return true;
  }
  if (posted_.empty()) return false;
  std::function<void()> job = std::move(posted_.front());
  posted_.pop_front();
  start(std::move(job));
  return true;
}

void Fibers::enter(Fiber& fiber) {
  running_fiber = &fiber;
  swap_exceptions(fiber.exceptions);
  void* saved = nullptr;
  announce_leaving(&saved, fiber.stack.data(), fiber.stack.size());
  fiber.other_side = context::jump_fcontext(fiber.other_side, &fiber).fctx;
  announce_arrival(saved, nullptr, nullptr);
  swap_exceptions(fiber.exceptions);
  running_fiber = nullptr;
  if (!fiber.job) idle_.push_back(&fiber);
}

Fiber* Fibers::current() const {
  return running_fiber != nullptr && running_fiber->owner == this ? running_fiber : nullptr;
}

Occupant* Fibers::occupant() const {
  const Fiber* fiber = current();
  return fiber != nullptr ? fiber->occupant : nullptr;
}

void Fibers::suspend(Time deadline, bool on_time) {
  Fiber& fiber = *running_fiber;
  fiber.suspended = true;
  if (deadline != never) deadlines_.emplace(deadline, &fiber);
  if (fiber.occupant != nullptr) fiber.occupant->on_suspend(on_time);
  return_to_thread(fiber);
  if (deadline != never) deadlines_.erase({deadline, &fiber});
  if (fiber.occupant != nullptr) fiber.occupant->on_resume();
}

void Fibers::wake(Fiber* fiber) {
  if (fiber != nullptr && std::exchange(fiber->suspended, false)) woken_.push_back(fiber);
}

void Fibers::wake_all() {
  for (const auto& fiber : all_) wake(fiber.get());
}

Time Fibers::wake_overdue(Time now) {
  for (const auto& [deadline, fiber] : deadlines_) {
    if (deadline > now) return deadline;
    wake(fiber);
  }
  return never;
}

}  // namespace troupe::detail
