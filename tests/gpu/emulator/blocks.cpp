#include "blocks.hpp"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif
#include <sys/mman.h>
#include <boost/context/detail/fcontext.hpp>

#include <algorithm>
#include <array>
#include <limits>
#include <span>
#include <vector>

#include "emulator.hpp"

namespace troupe::emulator {

ThreadState running;

namespace {

namespace context = boost::context::detail;

constexpr unsigned lanes_in_warp = 32;
constexpr unsigned most_threads = 1024;
constexpr std::size_t stack_bytes = std::size_t{64} << 10U;
constexpr std::size_t guard_bytes = 4096;

enum class Waiting : std::uint8_t { ForItsTurn, AtShuffle, AtBarrier, ForNextBlock };

/// A stack and the point at which it was left.
struct Fiber {
  context::fcontext_t resume_at = nullptr;
  const void* stack = nullptr;
  std::size_t stack_size = 0;
  Waiting waiting = Waiting::ForNextBlock;
  float offered = 0;
  float received = 0;
  unsigned lane_mask = 0;
};

Fiber scheduler;
std::array<Fiber, most_threads> fibers;
const std::function<void()>* thread_body = nullptr;

/// ASan must be told of each change of stack.
void announce_arrival([[maybe_unused]] void* fake_stack, [[maybe_unused]] Fiber& from) {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(fake_stack, &from.stack, &from.stack_size);
#endif
}

/// Returns when `to` switches back.
void switch_to(Fiber& to) {
  void* fake_stack = nullptr;
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_size);
#endif
  to.resume_at = context::jump_fcontext(to.resume_at, nullptr).fctx;
  announce_arrival(fake_stack, to);
}

void pause_thread(Waiting waiting) {
  fibers.at(running.thread.x).waiting = waiting;
  switch_to(scheduler);
}

[[noreturn]] void fiber_main(context::transfer_t transfer) {
  scheduler.resume_at = transfer.fctx;
  announce_arrival(nullptr, scheduler);
  while (true) {
    (*thread_body)();
    pause_thread(Waiting::ForNextBlock);
  }
}

/// Starts a fiber afresh, unless it is idle between blocks.
void prepare(Fiber& fiber) {
  if (!fiber.stack) {
    void* mapping =
        mmap(nullptr, guard_bytes + stack_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(mapping != MAP_FAILED && mprotect(mapping, guard_bytes, PROT_NONE) == 0, "a fiber needs a stack");
    fiber.stack = static_cast<std::byte*>(mapping) + guard_bytes;
    fiber.stack_size = stack_bytes;
  }
  if (!fiber.resume_at || fiber.waiting != Waiting::ForNextBlock) {
#ifdef __SANITIZE_ADDRESS__
    __asan_unpoison_memory_region(fiber.stack, stack_bytes);
#endif
    auto* top = static_cast<std::byte*>(const_cast<void*>(fiber.stack)) + stack_bytes;
    fiber.resume_at = context::make_fcontext(top, stack_bytes, fiber_main);
  }
  fiber.waiting = Waiting::ForItsTurn;
}

unsigned in_turn(std::size_t turn, std::size_t count) {
  return controls().reversed ? count - 1 - turn : turn;
}

/// Runs a warp until each lane is at a barrier or done.
bool run_warp(unsigned first) {
  const std::span<Fiber> warp = std::span{fibers}.subspan(first, lanes_in_warp);
  while (true) {
    for (unsigned turn = 0; turn < lanes_in_warp; ++turn) {
      const unsigned lane = in_turn(turn, lanes_in_warp);
      running.thread.x = first + lane;
      if (warp[lane].waiting == Waiting::ForItsTurn) switch_to(warp[lane]);
    }
    const auto shuffling = std::ranges::count(warp, Waiting::AtShuffle, &Fiber::waiting);
    if (shuffling != lanes_in_warp) return shuffling == 0;
    for (unsigned lane = 0; lane < lanes_in_warp; ++lane) {
      warp[lane].received = warp[lane ^ warp[lane].lane_mask].offered;
      warp[lane].waiting = Waiting::ForItsTurn;
    }
  }
}

bool run_block(unsigned threads) {
  const std::span<Fiber> block = std::span{fibers}.first(threads);
  std::ranges::for_each(block, prepare);
  const unsigned warps = threads / lanes_in_warp;
  for (bool unfinished = true; unfinished;) {
    for (unsigned turn = 0; turn < warps; ++turn) {
      if (!run_warp(in_turn(turn, warps) * lanes_in_warp)) return false;
    }
    unfinished = false;
    for (Fiber& fiber : block) {
      if (fiber.waiting != Waiting::AtBarrier) continue;
      fiber.waiting = Waiting::ForItsTurn;
      unfinished = true;
    }
  }
  return true;
}

}  // namespace

bool run_grid(const gpu::kernels::Grid& grid, const std::function<void()>& thread) {
  require(grid.threads > 0 && grid.threads <= most_threads && grid.threads % lanes_in_warp == 0,
          "a block has from 1 to 32 whole warps");
  require(grid.shared_floats * sizeof(float) <= std::size_t{48} << 10U,
          "a block has at most 48 KiB of shared memory");
  std::vector<float> shared(grid.shared_floats);
  thread_body = &thread;
  running = {.block_size = {grid.threads, 1, 1},
             .grid_size = {static_cast<unsigned>(grid.blocks), 1, 1},
             .shared = shared.data()};
  bool sound = true;
  for (std::size_t turn = 0; sound && turn < grid.blocks; ++turn) {
    std::ranges::fill(shared, std::numeric_limits<float>::quiet_NaN());
    running.block.x = in_turn(turn, grid.blocks);
    sound = run_block(grid.threads);
  }
  thread_body = nullptr;
  return sound;
}

void block_barrier() { pause_thread(Waiting::AtBarrier); }

float shuffle_xor(float value, unsigned lane_mask) {
  Fiber& self = fibers.at(running.thread.x);
  self.offered = value;
  self.lane_mask = lane_mask % lanes_in_warp;
  pause_thread(Waiting::AtShuffle);
  return self.received;
}

}  // namespace troupe::emulator
