#include <troupe/compute/ops/replay.hpp>
#include <troupe/runtime/error.hpp>
#include <troupe/train/nn/program.hpp>

#include "nn/host_transfers.hpp"
#include "nn/step_frame.hpp"

#include <algorithm>
#include <map>
#include <utility>

namespace troupe::train::nn {
namespace {

GradientMode gradient_mode_of(const ProgramOptions& options) {
  if (!options.training) return GradientMode::Nothing;
  return options.recompute ? GradientMode::GradientsWithRecomputation : GradientMode::Gradients;
}

bool exchanges(const Step& step) { return step.node != nullptr && step.node->exchanges; }

}  // namespace

class Program::Runner {
 public:
  Runner(Value output, compute::Device& device, const ProgramOptions& options)
      : graph_{output.graph()},
        output_{output},
        device_{device},
        schedule_{make_schedule(graph_, output, gradient_mode_of(options))},
        workspace_{graph_, schedule_, device},
        transfers_{device, options.collective,
                   std::max(workspace_.most_given_bytes(), options.training ? this->output().bytes() : 0)},
        event_{device.make_event()},
        replays_{options.replay && device.has_op<compute::Replay>()} {}
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;

  /// Its memory must outlive the work that is queued.
  ~Runner() {
    try {
      transfers_.wait_for_kernels();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): nothing is left running to wait for.
    }
  }

  [[nodiscard]] Workspace& workspace() { return workspace_; }
  [[nodiscard]] compute::Tensor output() const { return workspace_.tensor(schedule_.output); }

  /// With `backward_follows`, a loss that its backward step computes anyway is skipped.
  void forward(Parameters& parameters, bool backward_follows) {
    can_run_backward_ = false;
    workspace_.begin_pass();
    transfers_.begin_upload();
    for (const Binding& given : schedule_.given) {
      const std::vector<float>& constant = graph_.values()[given.value].constant;
      const void* numbers =
          constant.empty() ? static_cast<const void*>(workspace_.fed(given.value).data()) : constant.data();
      transfers_.send(numbers, workspace_.tensor(given.tensor));
    }
    transfers_.end_upload();
    skips_loss_ = backward_follows;
    choose_recordings(parameters);
    run(schedule_.forward, parameters, Pass::Forward);
    can_run_backward_ = schedule_.output_gradient.has_value();
    has_output_ = true;
  }

  void backward(Parameters& parameters, std::span<const float> d_output) {
    if (!can_run_backward_)
      throw InvalidArgument{
          "`backward` needs a program with `training`, and a `forward` of its own before it"};
    if (d_output.size() != output().size()) {
      throw InvalidArgument{"`backward` was given " + std::to_string(d_output.size()) +
                            " numbers for an output of " + to_string(output())};
    }
    can_run_backward_ = false;
    transfers_.begin_upload();
    transfers_.send(d_output.data(), workspace_.tensor(schedule_.output_gradient.value_or(0)));
    transfers_.end_upload();
    run(schedule_.backward, parameters, Pass::Backward);
  }

  void train(Parameters& parameters, float scale) {
    if (!schedule_.output_gradient) throw InvalidArgument{"`train` needs a program with `training`"};
    forward(parameters, true);
    scales_.assign(output().size(), scale);
    backward(parameters, scales_);
  }

  std::span<const float> read_output() {
    if (!has_output_) throw InvalidArgument{"the program has no output before its first pass"};
    if (output_.type() != compute::DType::F32)
      throw InvalidArgument{"only an F32 output can be read; nn::convert makes one"};
    return transfers_.download(output());
  }

 private:
  using Recordings = std::vector<std::unique_ptr<compute::Recording>>;

  /// Enough for an inference engine's sizes of batch. Training batches of uneven sequences seldom repeat.
  static constexpr std::size_t most_shapes = 48;

  void choose_recordings(const Parameters& parameters) {
    if (!replays_) return;
    workspace_.describe_shape(shape_);
    shape_.push_back(skips_loss_ ? 1 : 0);
    if (std::exchange(recorded_with_, &parameters) != &parameters ||
        (by_shape_.size() == most_shapes && !by_shape_.contains(shape_)))
      by_shape_.clear();
    recordings_ = &by_shape_[shape_];
    next_recording_ = 0;
  }

  void run(const std::vector<Stage>& stages, Parameters& parameters, Pass pass) {
    for (const Stage& stage : stages) {
      std::optional<HeldLayer> layer;
      if (stage.layer) layer.emplace(parameters, *stage.layer, pass);
      const StepFrame::Context context{device_, graph_.model(), workspace_, layer ? &*layer : nullptr,
                                       event_};
      for (auto step = stage.steps.begin(); step != stage.steps.end();) {
        const auto exchange = std::find_if(step, stage.steps.end(), exchanges);
        run_kernels(context, {step, exchange});
        step = exchange;
        if (step != stage.steps.end()) run_step(context, *step++);
      }
      if (layer && stage.finishes_gradients) layer->finish_gradients();
    }
  }

  void run_kernels(const StepFrame::Context& context, std::span<const Step> steps) {
    const auto run_all = [&] {
      for (const Step& step : steps) run_step(context, step);
    };
    if (!replays_ || steps.empty()) {
      run_all();
      return;
    }
    if (next_recording_ == recordings_->size()) recordings_->emplace_back();
    const std::function<void()> body = std::cref(run_all);
    device_.run(compute::Replay{&(*recordings_)[next_recording_++], &body});
  }

  void run_step(const StepFrame::Context& context, const Step& step) const {
    const auto tensor = [&](std::size_t index) { return workspace_.tensor(step.values[index].tensor); };
    switch (step.kind) {
      case Step::Kind::Forward:
        if (skips_loss_ && step.node->backward_writes_output && step.node->outputs.front() == output_) return;
        if (step.node->forward) step.node->forward(StepFrame{context, step});
        return;
      case Step::Kind::Backward:
        if (step.node->backward) step.node->backward(StepFrame{context, step});
        return;
      case Step::Kind::Copy:
        device_.copy(compute::Stream::Compute, tensor(0), tensor(1));
        return;
      case Step::Kind::Add:
        device_.run(compute::Accumulate{tensor(0), tensor(1)});
        return;
    }
  }

  const Graph& graph_;
  Value output_;
  compute::Device& device_;
  Schedule schedule_;
  Workspace workspace_;
  HostTransfers transfers_;
  compute::Event event_;
  std::vector<float> scales_;
  bool skips_loss_ = false;
  bool can_run_backward_ = false;
  bool has_output_ = false;

  bool replays_;
  const Parameters* recorded_with_ = nullptr;
  std::vector<std::int64_t> shape_;
  std::map<std::vector<std::int64_t>, Recordings> by_shape_;
  Recordings* recordings_ = nullptr;  ///< Of this pass: one for each run of kernels, in order.
  std::size_t next_recording_ = 0;
};

Program::Program(Value output, compute::Device& device, const ProgramOptions& options)
    : runner_{std::make_unique<Runner>(output, device, options)} {}

Program::~Program() = default;

void Program::feed(Value input, std::span<const float> numbers) {
  runner_->workspace().feed(input, compute::DType::F32, std::as_bytes(numbers));
}

void Program::feed(Value input, std::span<const std::int32_t> numbers) {
  runner_->workspace().feed(input, compute::DType::I32, std::as_bytes(numbers));
}

compute::Tensor Program::forward(Parameters& parameters) {
  runner_->forward(parameters, false);
  return runner_->output();
}

void Program::backward(Parameters& parameters, std::span<const float> d_output) {
  runner_->backward(parameters, d_output);
}

compute::Tensor Program::train(Parameters& parameters, float scale) {
  runner_->train(parameters, scale);
  return runner_->output();
}

std::span<const float> Program::read_output() { return runner_->read_output(); }

}  // namespace troupe::train::nn
