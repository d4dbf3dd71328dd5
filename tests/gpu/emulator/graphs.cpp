// Stream capture and CUDA graphs. A graph is a list of work, with the arguments that it had when it was
// captured.

#include "graphs.hpp"

#include <optional>
#include <utility>
#include <vector>

#include "emulator.hpp"

// NOLINTBEGIN(readability-identifier-naming): CUDA's headers declare these.
struct CUgraph_st {
  std::vector<std::function<bool()>> nodes;
};

struct CUgraphExec_st {
  CUgraph_st graph;
};
// NOLINTEND(readability-identifier-naming)

namespace troupe::emulator {
namespace {

struct StreamCapture {
  cudaStream_t stream;
  CUgraph_st graph;
  bool broken = false;
};

thread_local std::optional<StreamCapture> own_capture;

}  // namespace

bool is_being_captured(cudaStream_t stream) { return own_capture && own_capture->stream == stream; }

bool capture_is_broken() { return own_capture && own_capture->broken; }

void add_to_capture(std::function<bool()> work) { own_capture->graph.nodes.push_back(std::move(work)); }

bool breaks_capture() {
  if (own_capture) own_capture->broken = true;
  return own_capture.has_value();
}

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  require(mode == cudaStreamCaptureModeThreadLocal, "a capture leaves other threads free to use CUDA");
  if (controls().sticky_error != cudaSuccess) return controls().sticky_error;
  if (is_being_captured(stream)) return cudaErrorIllegalState;
  require(!own_capture, "the emulator has one capture at a time on a thread");
  own_capture = StreamCapture{stream};
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  require(is_being_captured(stream), "a capture is ended by the thread that began it");
  const cudaError_t status = status_of(stream);
  *graph = status == cudaSuccess ? new CUgraph_st{std::move(own_capture->graph)} : nullptr;
  own_capture.reset();
  return status;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long flags) {
  require(graph != nullptr && flags == 0, "the emulator instantiates a graph with no flags");
  *executable = new CUgraphExec_st{*graph};
  ++counts().creations;
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  hang_if_chosen(__func__);
  if (is_being_captured(stream) && breaks_capture()) return cudaErrorStreamCaptureUnsupported;
  for (const std::function<bool()>& node : executable->graph.nodes) enqueue(stream, node);
  ++counts().graph_launches;
  return controls().sticky_error;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return cudaSuccess;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

}  // namespace troupe::emulator
