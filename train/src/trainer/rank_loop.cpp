#include "trainer/rank_loop.hpp"

#include "checkpoint/checkpoint_files.hpp"
#include "files/hugging_face.hpp"
#include "files/output_file.hpp"
#include "trainer/run_folder.hpp"

#include <fmt/core.h>

#include <chrono>
#include <cmath>
#include <optional>

namespace troupe::train {
namespace {

class RankLoop {
 public:
  RankLoop(Member& member, const RunPlan& plan)
      : member_{member},
        plan_{plan},
        folder_{plan.run.output},
        options_{plan.engine_options(ModelFiles::parse(plan.model_texts, plan.model_folder).shape)},
        engine_{options_, member.device(), member.collective()},
        sequences_{
            plan.train, {plan.sequence_length, plan.shuffle, plan.run.seed}, member.rank(), member.world()},
        seals_{member.device().allocate(member.world().value * sizeof(ShardSeal), compute::Memory::Device)},
        seals_gathered_{member.device().make_event()} {}

  void run() {
    load_state();
    std::optional<OutputFile> metrics_file;
    if (leads()) metrics_file.emplace(folder_.metrics(), OutputFile::Mode::Append);
    for (std::uint64_t step = plan_.resumed_step + 1; step <= plan_.run.steps; ++step) {
      Metrics metrics = take_step(step);
      const bool last = step == plan_.run.steps;
      if (last && plan_.validation.tokens() != 0) metrics["validation_loss"] = validation_loss();
      if (metrics.contains("validation_loss") && !std::isfinite(metrics["validation_loss"])) {
        throw InvalidData{"the run diverged: the validation loss after the last step is not finite"};
      }
      if (leads()) metrics_file->write(metrics_line(metrics));
      member_.report(metrics);
      if (last || step % plan_.run.checkpoint_every.value_or(plan_.run.steps) == 0) {
        if (leads()) metrics_file->sync();  // A resumed run must find every line up to its checkpoint.
        save_checkpoint(step, metrics["learning_rate"]);
      }
    }
  }

 private:
  [[nodiscard]] bool leads() const { return member_.rank().value == 0; }

  void load_state() {
    ShardedOptimizer& parameters = engine_.parameters();
    if (plan_.resumed_step != 0) {
      CheckpointReader checkpoint{folder_.checkpoint(plan_.resumed_step)};
      for (const State state : saved_states) parameters.load(state, checkpoint.source(state));
      sequences_taken_ = checkpoint.manifest().run.data.sequences_taken;
    } else if (plan_.model_folder.empty()) {
      parameters.load(State::Weights, initial_weights(plan_.run.seed));
    } else {
      parameters.load(State::Weights, open_weights(plan_.model_folder, engine_.layout()));
    }
  }

  Metrics take_step(std::uint64_t number) {
    const auto start = std::chrono::steady_clock::now();
    const Share share = sequences_.read({sequences_taken_, plan_.run.batch});
    const Step step{number, learning_rate_at(plan_.optimizer, number, plan_.run.steps), share.targets};
    const StepResult result = engine_.train(share.batch, step);
    sequences_taken_ += plan_.run.batch;
    if (!std::isfinite(result.loss) || !std::isfinite(result.gradient_norm)) {
      throw InvalidData{
          fmt::format("training diverged at step {}: the loss is {} and the gradient's norm is {}. Earlier "
                      "checkpoints are kept; "
                      "a lower optimizer.learning_rate may help",
                      number, result.loss, result.gradient_norm)};
    }
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    Metrics metrics{{"step", static_cast<double>(number)},
                    {"loss", result.loss},
                    {"grad_norm", result.gradient_norm},
                    {"learning_rate", step.learning_rate},
                    {"step_s", taken.count()},
                    {"tokens_per_s", static_cast<double>(share.inputs) / taken.count()}};
    if (plan_.train.are_examples()) metrics["answer_tokens"] = static_cast<double>(share.targets);
    return metrics;
  }

  double validation_loss() {
    ShareReader reader{plan_.validation,
                       {.length = plan_.sequence_length, .shuffle = false},
                       member_.rank(),
                       member_.world()};
    const std::uint64_t count = reader.sequences();
    double sum = 0;
    std::size_t targets = 0;
    for (std::uint64_t first = 0; first < count; first += plan_.run.batch) {
      const Share share = reader.read({first, std::min<std::uint64_t>(plan_.run.batch, count - first)});
      sum += engine_.summed_loss(share.batch);
      targets += share.targets;
    }
    return sum / static_cast<double>(targets);
  }

  /// Every rank's seal. Having them shows that every shard is on disk.
  std::vector<ShardSeal> gather_seals(ShardSeal own) {
    using compute::DType;
    constexpr auto stream = compute::Stream::Collective;
    constexpr std::size_t words = sizeof(ShardSeal) / sizeof(std::int32_t);
    compute::Device& device = member_.device();
    compute::Collective& collective = member_.collective();
    std::vector<ShardSeal> seals(member_.world().value);
    const compute::Tensor all = seals_.tensor(DType::I32, seals.size(), words);
    device.copy(stream, {&own, DType::I32, 1, words}, collective.shard_of(all));
    collective.all_gather(collective.shard_of(all), all);
    // A copy to ordinary memory may block without a deadline, so the gather is waited for first.
    device.record(stream, seals_gathered_);
    collective.synchronize(seals_gathered_);
    device.copy(stream, all, {seals.data(), DType::I32, seals.size(), words});
    device.record(stream, seals_gathered_);
    collective.synchronize(seals_gathered_);
    return seals;
  }

  void save_checkpoint(std::uint64_t step, double learning_rate) {
    const CheckpointWriter writer{folder_.checkpoint(step), engine_.layout(), member_.world()};
    const std::vector<ShardSeal> seals = gather_seals(writer.write_shard(
        member_.rank(), step, std::bind_front(&ShardedOptimizer::read, &engine_.parameters())));
    if (!leads()) return;
    const DataPosition position{sequences_taken_, plan_.train.tokens(), plan_.sequence_length, plan_.shuffle,
                                plan_.run.seed};
    writer.write_manifest({step, learning_rate, position, plan_.model_texts}, seals);
    folder_.keep_newest_checkpoints(plan_.run.keep_checkpoints);
  }

  Member& member_;
  const RunPlan& plan_;
  RunFolder folder_;
  EngineOptions options_;
  Engine engine_;
  ShareReader sequences_;
  std::uint64_t sequences_taken_ = 0;
  compute::Buffer seals_;
  compute::Event seals_gathered_;
};

}  // namespace

EngineOptions RunPlan::engine_options(const ModelShape& shape) const {
  return {.model = shape,
          .optimizer = optimizer,
          .precision = run.precision,
          .zero_stage = run.zero_stage,
          .sequence_length = sequence_length,
          .most_sequences = (run.batch + run.workers - 1) / run.workers,
          .micro_batch = run.micro_batch.value_or(0)};
}

void train_language_model(Member& member, const RunPlan& plan) { RankLoop{member, plan}.run(); }

}  // namespace troupe::train
