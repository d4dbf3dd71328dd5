#include "fibers/latch.hpp"

#include <troupe/runtime/async.hpp>
#include <troupe/runtime/blocking.hpp>
#include <troupe/runtime/error.hpp>

#include <pthread.h>

#include <string>
#include <system_error>
#include <thread>

#include "fibers/thread_origin.hpp"
#include "transport/event_loop.hpp"

namespace troupe::detail {

void Latch::wait() {
  if (is_open_) return;
  is_awaited_ = true;
  if (fiber_call_ != nullptr) fiber_call_->on_latch(true);
  while (!is_open_) fibers_.suspend(never, false);
}

void Latch::open() {
  is_open_ = true;
  if (!is_awaited_) return;
  if (fiber_call_ != nullptr) fiber_call_->on_latch(false);
  fibers_.wake(fiber_);
}

std::shared_ptr<Latch> latch_for_this_fiber() {
  Fibers* fibers = Fibers::of_caller();
  if (fibers == nullptr) return nullptr;
  fibers->check_room_to_wait();
  return std::make_shared<Latch>(*fibers);
}

const void* call_of_this_fiber() {
  const Fibers* fibers = Fibers::of_caller();
  return fibers != nullptr ? fibers->fiber_call() : nullptr;
}

void wait_at_latch(Latch& latch) {
  const EventLoop::Locked locked{latch.loop()};
  latch.wait();
}

void open_latch(Latch& latch) {
  const EventLoop::Locked locked{latch.loop()};
  latch.open();
}

void run_on_helper_thread(const std::function<void()>& work) {
  const std::shared_ptr<Latch> finished = latch_for_this_fiber();
  if (!finished) {
    work();
    return;
  }
  const Fibers& fibers = *Fibers::of_caller();
  const ThreadOrigin origin{thread_origin.worker, &fibers, fibers.fiber_call()};
  std::exception_ptr error;
  std::thread helper;
  try {
    helper = std::thread{[&] {
      pthread_setname_np(pthread_self(), "troupe-helper");
      thread_origin = origin;
      try {
        work();
      } catch (...) {
        error = std::current_exception();
      }
      open_latch(*finished);
    }};
  } catch (const std::system_error& failure) {
    throw IoError{std::string{"cannot start a thread for run_blocking: "} + failure.what()};
  }
  wait_at_latch(*finished);
  helper.join();
  if (error) std::rethrow_exception(error);
}

}  // namespace troupe::detail
