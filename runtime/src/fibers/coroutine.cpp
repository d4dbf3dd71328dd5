#include "fibers/coroutine.hpp"

#include <troupe/runtime/error.hpp>

#include <cxxabi.h>
#include <sys/mman.h>

#include <boost/context/detail/fcontext.hpp>
#include <utility>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace troupe::detail {
namespace {

namespace fcontext = boost::context::detail;

constexpr std::size_t stack_bytes = std::size_t{8} << 20U;
constexpr std::size_t stack_guard_bytes = std::size_t{64} << 10U;

thread_local Coroutine* running_coroutine = nullptr;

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

}  // namespace

Coroutine::Coroutine(const void* owner)
    : owner_{owner}, stack_{stack_bytes}, other_stack_{stack_.data(), stack_.size()} {
  if (mprotect(stack_.data(), stack_guard_bytes, PROT_NONE) != 0) throw_errno("cannot guard a stack");
  other_side_ =
      fcontext::make_fcontext(stack_.data() + stack_bytes, stack_bytes, [](fcontext::transfer_t from) {
        Coroutine& self = *static_cast<Coroutine*>(from.data);
        self.other_side_ = from.fctx;
        announce_arrival(nullptr, &self.other_stack_.bottom, &self.other_stack_.size);
        while (true) {
          self.run();
          self.yield();
        }
      });
}

Coroutine::~Coroutine() { forget_stack(stack_); }

Coroutine* Coroutine::current(const void* owner) {
  return running_coroutine != nullptr && running_coroutine->owner_ == owner ? running_coroutine : nullptr;
}

void Coroutine::swap_exceptions() {
  std::swap(exceptions_, *reinterpret_cast<ExceptionState*>(abi::__cxa_get_globals()));
}

void Coroutine::resume() {
  Coroutine* const resumer = std::exchange(running_coroutine, innermost_);
  swap_exceptions();
  void* saved = nullptr;
  announce_leaving(&saved, other_stack_.bottom, other_stack_.size);
  other_side_ = fcontext::jump_fcontext(other_side_, this).fctx;
  announce_arrival(saved, &other_stack_.bottom, &other_stack_.size);
  swap_exceptions();
  innermost_ = std::exchange(running_coroutine, resumer);
}

void Coroutine::yield() {
  void* saved = nullptr;
  announce_leaving(&saved, other_stack_.bottom, other_stack_.size);
  other_side_ = fcontext::jump_fcontext(other_side_, nullptr).fctx;
  announce_arrival(saved, &other_stack_.bottom, &other_stack_.size);
}

}  // namespace troupe::detail
