#pragma once

#include <cstddef>

#include "system/posix.hpp"

namespace troupe::detail {

/// A stackful coroutine: code with a stack of its own, which can yield and be resumed later. One may resume
/// another, and the outer one may then yield from inside the inner.
class Coroutine {
 public:
  /// `owner` only tells coroutines apart. Throws if there is no memory for a stack.
  explicit Coroutine(const void* owner);
  Coroutine(const Coroutine&) = delete;
  Coroutine& operator=(const Coroutine&) = delete;
  virtual ~Coroutine();

  /// The innermost one that the calling thread is running, if it has this owner. Otherwise null.
  [[nodiscard]] static Coroutine* current(const void* owner);

  /// Goes on after the last `yield`, or else calls `run` anew. Returns when it yields or `run` returns.
  void resume();
  void yield();
  /// Just past the highest address of its stack.
  [[nodiscard]] const char* stack_end() const { return stack_.data() + stack_.size(); }

 private:
  /// The per-thread state of exceptions in flight, as the Itanium C++ ABI lays it out. Each coroutine needs
  /// its own, or a wait inside a catch block would see another task's exception.
  struct ExceptionState {
    void* caught = nullptr;
    unsigned int uncaught = 0;
  };

  struct StackBounds {
    const void* bottom = nullptr;
    std::size_t size = 0;
  };

  virtual void run() noexcept = 0;
  void swap_exceptions();

  const void* owner_;
  Mapping stack_;
  void* other_side_ = nullptr;  ///< Its own context while suspended, or else its resumer's.
  StackBounds other_stack_;
  Coroutine* innermost_ = this;  ///< The one that was running when this yielded.
  ExceptionState exceptions_;
};

}  // namespace troupe::detail
