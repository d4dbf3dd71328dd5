#include "network/operation_thread.hpp"

#include <pthread.h>

#include <algorithm>
#include <csignal>

namespace troupe::compute {

OperationThread::OperationThread() : thread_{[this] { serve(); }} {}

OperationThread::~OperationThread() {
  {
    const std::lock_guard lock{mutex_};
    stopping_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

Ticket OperationThread::queue(std::function<void()> operation) {
  {
    const std::lock_guard lock{mutex_};
    if (!failure_) waiting_.push_back(std::move(operation));
  }
  changed_.notify_all();
  return Ticket{++queued_};
}

void OperationThread::await(Ticket ticket) {
  const std::uint64_t wanted = std::min(static_cast<std::uint64_t>(ticket), queued_);
  std::unique_lock lock{mutex_};
  changed_.wait(lock, [&] { return done_ >= wanted || failure_; });
  if (done_ < wanted) std::rethrow_exception(failure_);
}

void OperationThread::serve() {
  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int number : {SIGPIPE, SIGTERM, SIGINT}) sigaddset(&blocked, number);
  pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
  pthread_setname_np(pthread_self(), "troupe-ranks");

  std::unique_lock lock{mutex_};
  while (!failure_) {
    changed_.wait(lock, [&] { return stopping_ || !waiting_.empty(); });
    if (stopping_) return;
    const std::function<void()> operation = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    try {
      operation();
      lock.lock();
      ++done_;
    } catch (...) {
      lock.lock();
      failure_ = std::current_exception();
    }
    changed_.notify_all();
  }
}

}  // namespace troupe::compute
