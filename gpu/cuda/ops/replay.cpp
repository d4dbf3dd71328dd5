// Replay as a CUDA graph. The first call runs the body plainly, so that its plans and scratch memory exist.
// The second captures it, and from then on one launch queues all its work.

#include <troupe/compute/ops/replay.hpp>
#include <troupe/runtime/error.hpp>

#include <fmt/core.h>

#include <cstdlib>
#include <exception>
#include <string_view>
#include <utility>

#include "context.hpp"
#include "cuda_ops.hpp"
#include "errors.hpp"

namespace troupe::gpu::kernels {
namespace {

bool graphs_are_wanted() {
  const char* value = std::getenv("TROUPE_CUDA_GRAPHS");
  const std::string_view text = value ? value : "";
  if (text.empty() || text == "1") return true;
  if (text == "0") return false;
  throw InvalidArgument{fmt::format("TROUPE_CUDA_GRAPHS is '{}'; it must be 0 or 1", text)};
}

/// It exists once the body has run plainly.
class GraphRecording final : public compute::Recording {
 public:
  explicit GraphRecording(const GpuContext& context) : context_{context} {}
  ~GraphRecording() override {
    // A launch that is still queued is not affected.
    const Watchdog::Call call{context_.watchdog(), "destroying a CUDA graph"};
    graph.reset();
  }

  [[nodiscard]] bool belongs_to(const GpuContext& context) const { return &context == &context_; }

  Owned<cudaGraphExec_t> graph{nullptr, cudaGraphExecDestroy};
  bool cannot_be_captured = false;

 private:
  const GpuContext& context_;
};

/// What came of running a body under capture. None of its work has been queued.
struct CapturedBody {
  Owned<cudaGraphExec_t> graph{nullptr, cudaGraphExecDestroy};  ///< Null if capture is not possible.
  std::string why_not;
  std::exception_ptr thrown;  ///< An error of the body's own. The graph holds the work before it.
};

class Replayer {
 public:
  explicit Replayer(const CudaOps::Resources& gpu) : gpu_{gpu} {}

  void run(const compute::Replay& op) {
    if (gpu_.queue.is_capturing()) {  // It becomes part of the graph of the Replay around it.
      (*op.body)();
    } else if (*op.recording == nullptr) {
      (*op.body)();
      *op.recording = std::make_unique<GraphRecording>(gpu_.context);
    } else {
      repeat(own_recording(**op.recording), *op.body);
    }
  }

 private:
  using Body = std::function<void()>;

  [[nodiscard]] GraphRecording& own_recording(compute::Recording& recording) const {
    auto* own = dynamic_cast<GraphRecording*>(&recording);
    if (!own || !own->belongs_to(gpu_.context))
      throw InvalidArgument{"Replay: the recording is another device's"};
    return *own;
  }

  void repeat(GraphRecording& recording, const Body& body) {
    if (!recording.graph && !recording.cannot_be_captured) {
      CapturedBody captured = capture(body);
      if (captured.graph && captured.thrown) {
        launch_graph(captured.graph);
        std::rethrow_exception(captured.thrown);
      }
      if (!captured.graph) {
        body();  // If this throws too, capture was not at fault.
        recording.cannot_be_captured = true;
        warn_once(captured.why_not);
        return;
      }
      recording.graph = std::move(captured.graph);
    }
    if (recording.graph) {
      launch_graph(recording.graph);
    } else {
      body();
    }
  }

  /// The stream has left capture when this returns or throws.
  [[nodiscard]] CapturedBody capture(const Body& body) const {
    CapturedBody captured;
    try {
      begin_capture();
    } catch (const InternalError& error) {
      captured.why_not = error.what();
      return captured;
    }
    try {
      body();
    } catch (const InternalError& error) {  // CUDA and its libraries refuse capture in these two ways.
      captured.why_not = error.what();
    } catch (const Unsupported& error) {
      captured.why_not = error.what();
    } catch (...) {
      captured.thrown = std::current_exception();
    }

    gpu_.queue.set_capturing(false);
    const Watchdog::Call call{gpu_.context.watchdog(), "making a CUDA graph"};
    cudaGraph_t ended = nullptr;
    cudaError_t status = cudaStreamEndCapture(gpu_.queue.stream(), &ended);
    const Owned<cudaGraph_t> graph{ended, cudaGraphDestroy};
    if (!captured.why_not.empty()) return captured;
    cudaGraphExec_t executable = nullptr;
    if (status == cudaSuccess) status = cudaGraphInstantiateWithFlags(&executable, graph.get(), 0);
    if (status == cudaSuccess) {
      captured.graph.reset(executable);
    } else {
      captured.why_not =
          fmt::format("{} (CUDA error {})", cudaGetErrorString(status), static_cast<int>(status));
    }
    return captured;
  }

  void begin_capture() const {
    const GpuContext::Scope scope{gpu_.context, "making a CUDA graph"};
    // In the global mode, the threads that watch NCCL would break the capture when they ask about events.
    check_cuda(cudaStreamBeginCapture(gpu_.queue.stream(), cudaStreamCaptureModeThreadLocal),
               "cannot begin a capture");
    gpu_.queue.set_capturing(true);
  }

  void launch_graph(const Owned<cudaGraphExec_t>& graph) const {
    const GpuContext::Scope scope{gpu_.context, "launching a CUDA graph"};
    check_cuda(cudaGraphLaunch(graph.get(), gpu_.queue.stream()), "cannot launch a CUDA graph");
  }

  void warn_once(const std::string& reason) {
    if (std::exchange(warned_, true)) return;
    gpu_.warn("repeated work cannot be captured as a CUDA graph, so its kernels are launched one by one: " +
              reason);
  }

  const CudaOps::Resources& gpu_;
  bool warned_ = false;
};

}  // namespace

void add_replay_ops(CudaOps& ops) {
  if (!graphs_are_wanted()) return;
  // It is not one call for the watchdog, since each op of the body is a call of its own.
  auto& replayer = ops.make_state<Replayer>(ops.resources());
  ops.device().add_op<compute::Replay>([&replayer](const compute::Replay& op) { replayer.run(op); });
}

}  // namespace troupe::gpu::kernels
