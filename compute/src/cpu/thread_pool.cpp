#include "cpu/thread_pool.hpp"

#include <troupe/runtime/error.hpp>

#include <chrono>
#include <string>
#include <system_error>

namespace troupe::compute {
namespace {

/// Longer than the gap between two kernels, and far shorter than a scheduler's time slice.
constexpr std::chrono::microseconds longest_spin{200};

void relax_core() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

/// Returns once `is_ready(value)`. Whoever makes it so must notify `value`.
template <class Ready>
void spin_then_sleep(const std::atomic<std::uint32_t>& value, const Ready& is_ready) {
  constexpr int spins_between_clocks = 32;
  if (is_ready(value.load())) return;
  const auto deadline = std::chrono::steady_clock::now() + longest_spin;
  while (std::chrono::steady_clock::now() < deadline) {
    for (int spin = 0; spin < spins_between_clocks; ++spin) {
      if (is_ready(value.load())) return;
      relax_core();
    }
  }
  for (std::uint32_t seen = value.load(); !is_ready(seen); seen = value.load()) value.wait(seen);
}

}  // namespace

ThreadPool::ThreadPool(std::size_t threads) : shares_{static_cast<std::uint32_t>(threads)} {
  try {
    workers_.reserve(threads - 1);
    while (workers_.size() + 1 < threads) workers_.emplace_back([this] { run_worker(); });
  } catch (const std::system_error& error) {
    stop_workers();
    throw IoError{"cannot start " + std::to_string(threads) +
                  " threads for the CPU's kernels: " + error.what()};
  }
}

ThreadPool::~ThreadPool() { stop_workers(); }

void ThreadPool::stop_workers() {
  // Each worker takes one of these shares, and ends instead of running it.
  stopping_ = true;
  untaken_ = shares_;
  untaken_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run_shares(Call call, const void* body) {
  call_ = call;
  body_ = body;
  // The caller always has the first share, so that its data is in the same cache from kernel to kernel.
  unfinished_ = shares_ - 1;
  untaken_ = shares_ - 1;
  untaken_.notify_all();
  call(body, 0);
  take_shares();
  spin_then_sleep(unfinished_, [](std::uint32_t count) { return count == 0; });
}

void ThreadPool::run_worker() {
  while (!stopping_) {
    spin_then_sleep(untaken_, [](std::uint32_t count) { return count != 0; });
    take_shares();
  }
}

void ThreadPool::take_shares() {
  for (std::uint32_t share = untaken_.load(); share != 0; share = untaken_.load()) {
    if (!untaken_.compare_exchange_weak(share, share - 1)) continue;
    if (stopping_) return;
    call_(body_, share);
    if (--unfinished_ == 0) unfinished_.notify_one();
  }
}

}  // namespace troupe::compute
