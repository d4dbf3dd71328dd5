#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <thread>
#include <vector>

namespace troupe::compute {

/// Runs the shares of a kernel on the calling thread and some worker threads. For one caller at a time.
///
/// OpenMP gives each thread its share in advance, and the others spin until it is done. On a busy machine
/// they then hold the cores that the late thread needs, at each of a token's hundreds of kernels. Here a
/// share goes to whichever thread is running, and a thread that has to wait soon sleeps.
class ThreadPool {
 public:
  /// The caller is one of `threads`.
  explicit ThreadPool(std::size_t threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  /// Calls `body(share)`, which must not throw, for each share below the number of threads.
  template <class Body>
  void run(const Body& body) {
    run_shares([](const void* given, std::size_t share) { (*static_cast<const Body*>(given))(share); },
               &body);
  }

 private:
  using Call = void (*)(const void* body, std::size_t share);

  void run_shares(Call call, const void* body);
  void run_worker();
  void take_shares();
  void stop_workers();

  std::uint32_t shares_;
  Call call_ = nullptr;
  const void* body_ = nullptr;
  alignas(64) std::atomic<std::uint32_t> untaken_ = 0;
  alignas(64) std::atomic<std::uint32_t> unfinished_ = 0;
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace troupe::compute
