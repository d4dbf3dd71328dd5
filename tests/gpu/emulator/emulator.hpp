#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstddef>
#include <functional>
#include <string_view>

/// A GPU made of plain C++, for tests. The CUDA module's own host code and kernel source run on it.
///
/// It is stricter than hardware where that shows bugs. Work runs as late as it can, a warp runs as far as
/// it can before the next, new memory holds NaNs, and under ASan the host cannot touch device memory.
/// It does not model resource limits, races inside a warp's turn, tensor cores or the GPU's rounding.
namespace troupe::emulator {

struct Controls {
  /// Whether streams, blocks, warps and lanes take their turns last to first. Set by EMULATOR_REVERSED=1.
  bool reversed = false;
  bool cublas_refuses_epilogues = false;
  bool cudnn_refuses_ragged = false;
  std::atomic<cudaError_t> sticky_error = cudaSuccess;
  std::atomic<int> nccl_async_error = 0;
  int nccl_version_offset = 0;
  std::atomic<const char*> hanging_function = "";  ///< The name of a function that never returns.
};

struct Counts {
  std::atomic<std::size_t> creations = 0;   ///< Of memory, events and cuBLAS descriptors.
  std::atomic<std::size_t> host_waits = 0;  ///< Times that the host needed unfinished work.
  std::atomic<std::size_t> gelu_epilogues = 0;
  std::atomic<std::size_t> fused_attentions =
      0;  ///< Calls of a cuDNN plan, which a graph launch does not repeat.
  std::atomic<std::size_t> ragged_attentions = 0;  ///< Those of them that had ragged offsets.
  std::atomic<std::size_t> cudnn_plans = 0;
  std::atomic<std::size_t> largest_allocation = 0;  ///< In bytes. A test may reset it.
  std::atomic<std::size_t> graph_launches = 0;
  std::atomic<std::size_t> nccl_aborts = 0;
  std::atomic<std::size_t> nccl_clean_shutdowns = 0;
};

[[nodiscard]] Controls& controls();
[[nodiscard]] Counts& counts();

/// Adds work to a stream. It is called again for as long as it returns false. Blocks, as CUDA does,
/// while the stream holds too much. Work that has a name is shown to a tracer. If the stream is being
/// captured, the work goes into the graph instead.
void enqueue(cudaStream_t stream, std::function<bool()> work, const char* name = nullptr);

/// What a call that has queued work on a stream returns.
[[nodiscard]] cudaError_t status_of(cudaStream_t stream);

/// Blocks until every stream is idle, as freeing memory does.
void wait_for_all_streams();

/// For memory that does not come from cudaMalloc.
void add_device_memory(void* start, std::size_t bytes);
void remove_device_memory(void* start);

/// The number that nvidia-smi would give the calling thread's GPU.
[[nodiscard]] unsigned current_gpu();

/// Never returns if `function` is the hanging one.
void hang_if_chosen(std::string_view function);

/// Ends the process, because a documented rule of CUDA or a library was broken.
[[noreturn]] void rule_broken(const char* rule);

inline void require(bool holds, const char* rule) {
  if (!holds) rule_broken(rule);
}

}  // namespace troupe::emulator
