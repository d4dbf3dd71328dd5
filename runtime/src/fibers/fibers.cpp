#include "fibers/fibers.hpp"

#include <troupe/runtime/error.hpp>

#include <algorithm>
#include <cstring>
#include <string>

#include "fibers/coroutine.hpp"

namespace troupe::detail {
namespace {

/// A stack is two mappings, and Linux allows a process 65,530 by default.
constexpr std::size_t max_waiting_continuations = 30'000;

constexpr std::ptrdiff_t largest_stack_copy = std::ptrdiff_t{256} << 10U;

thread_local Fibers* entered_fibers = nullptr;

/// A stack has AddressSanitizer's guards between its variables, so this copies without its checks.
[[gnu::no_sanitize_address]] std::string copy_stack(const volatile char* begin, std::ptrdiff_t size) {
  std::string bytes(static_cast<std::size_t>(size), '\0');
  for (char& byte : bytes) byte = *begin++;
  return bytes;
}

}  // namespace

struct Fiber final : Coroutine {
  Fiber(const Fibers& owner, std::size_t index) : Coroutine{&owner}, index{index} {}

  void run() noexcept override {
    job();
    job = nullptr;
  }

  std::size_t index;  ///< Among its owner's.
  std::function<void()> job;
  FiberCall* fiber_call = nullptr;
  bool suspended = false;
  const char* frame = nullptr;  ///< That of `suspend`, until it has returned.
};

Fibers::Fibers(EventLoop& loop) : loop_{loop} {}
Fibers::~Fibers() = default;

void Fibers::start(std::function<void()> job, FiberCall* fiber_call) {
  if (idle_.empty()) idle_.push_back(all_.emplace_back(std::make_unique<Fiber>(*this, all_.size())).get());
  Fiber& fiber = *idle_.back();
  idle_.pop_back();
  fiber.job = std::move(job);
  fiber.fiber_call = fiber_call;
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
  auto [job, fiber_call] = std::move(posted_.front());
  posted_.pop_front();
  start(std::move(job), fiber_call);
  return true;
}

void Fibers::enter(Fiber& fiber) {
  Fibers* const outer = std::exchange(entered_fibers, this);
  fiber.resume();
  entered_fibers = outer;
  if (!fiber.job) idle_.push_back(&fiber);
}

Fiber* Fibers::current() const { return static_cast<Fiber*>(Coroutine::current(this)); }

Fibers* Fibers::of_caller() {
  return entered_fibers != nullptr && entered_fibers->current() != nullptr ? entered_fibers : nullptr;
}

FiberCall* Fibers::fiber_call() const {
  const Fiber* fiber = current();
  return fiber != nullptr ? fiber->fiber_call : nullptr;
}

void Fibers::check_room_to_wait() const {
  if (unfinished() <= max_waiting_continuations || fiber_call() != nullptr) return;
  throw LimitExceeded{std::to_string(max_waiting_continuations) +
                      " continuations are waiting at once, which is the limit"};
}

[[gnu::noinline]] void Fibers::suspend(Time deadline, bool on_time) {
  Fiber& fiber = *current();
  fiber.suspended = true;
  if (deadline != never) deadlines_.emplace(deadline, fiber.index);
  if (fiber.fiber_call != nullptr) fiber.fiber_call->on_suspend(on_time);
  fiber.frame = static_cast<const char*>(__builtin_frame_address(0));
  fiber.yield();
  fiber.frame = nullptr;
  if (deadline != never) deadlines_.erase({deadline, fiber.index});
  if (fiber.fiber_call != nullptr) fiber.fiber_call->on_resume(on_time);
}

void Fibers::wake(Fiber* fiber) {
  if (fiber != nullptr && std::exchange(fiber->suspended, false)) woken_.push_back(fiber);
}

void Fibers::wake_all() {
  for (const auto& fiber : all_) wake(fiber.get());
}

void Fibers::wake_all_of(const FiberCall& fiber_call) {
  for (const auto& fiber : all_) {
    if (fiber->fiber_call == &fiber_call) wake(fiber.get());
  }
}

Time Fibers::wake_overdue(Time now) {
  for (const auto& [deadline, index] : deadlines_) {
    if (deadline > now) return deadline;
    wake(all_[index].get());
  }
  return never;
}

std::vector<FiberSnapshot> Fibers::snapshots(std::size_t most) const {
  std::vector<FiberSnapshot> snapshots;
  for (const auto& fiber : all_) {
    if (fiber->frame == nullptr || snapshots.size() == most) continue;
    FiberSnapshot& snapshot = snapshots.emplace_back();
    snapshot.title = fiber->fiber_call != nullptr ? fiber->fiber_call->title() : "a continuation";
    // A frame begins with its caller's frame pointer and the return address. The caller's stack follows.
    constexpr std::ptrdiff_t word = sizeof(std::uint64_t);
    const std::string bytes =
        copy_stack(fiber->frame, std::min(fiber->stack_end() - fiber->frame, largest_stack_copy));
    std::memcpy(&snapshot.frame_pointer, bytes.data(), word);
    std::memcpy(&snapshot.program_counter, bytes.data() + word, word);
    snapshot.stack_pointer = reinterpret_cast<std::uintptr_t>(fiber->frame + (2 * word));
    snapshot.stack = bytes.substr(2 * word);
  }
  return snapshots;
}

}  // namespace troupe::detail
