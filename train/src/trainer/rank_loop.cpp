#include "trainer/rank_loop.hpp"

#include "checkpoint/spare.hpp"
#include "files/hugging_face.hpp"
#include "files/metrics_lines.hpp"
#include "files/output_file.hpp"
#include "files/scalar_log.hpp"
#include "trainer/rank_shares.hpp"
#include "trainer/run_folder.hpp"

#include <fmt/core.h>

#include <algorithm>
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
        share_{batch_shares(plan.run).at(member.rank().value)},
        engine_{
            plan.engine_options(ModelFiles::parse(plan.model_texts, plan.model_folder).shape, member.rank()),
            member.device(), member.collective()},
        sequences_{plan.train, {plan.sequence_length, plan.shuffle, plan.run.seed}, share_} {}

  std::uint64_t run() {
    saved_step_ = load_state();
    std::uint64_t step = saved_step_;
    if (member_.rank().value == 0) {
      metrics_file_.emplace(folder_.metrics(), OutputFile::Mode::Append);
      scalars_.emplace(folder_.tensorboard(), step + 1);
    }
    for (bool stopping = false; !stopping && step < plan_.run.steps;) {
      Metrics metrics = take_step(++step);
      if (step == saved_step_ + 1) discard_spare();
      const bool last = step == plan_.run.steps;
      if (last && plan_.validation.tokens() != 0) metrics["validation_loss"] = validation_loss();
      if (metrics_file_) metrics_file_->write(metrics_line(metrics));
      if (scalars_) scalars_->write(step, metrics);
      member_.report(metrics);
      stopping = member_.should_stop();
      if (stopping || last || step % plan_.run.checkpoint_every.value_or(plan_.run.steps) == 0) {
        save_checkpoint(step, metrics["learning_rate"]);
      }
    }
    if (step == plan_.run.steps) discard_spare();
    return step;
  }

 private:
  /// Returns the last step that is already done.
  std::uint64_t load_state() {
    if (const std::optional<RunRecord> resumed = member_.restore(engine_.parameters())) {
      sequences_taken_ = resumed->data.sequences_taken;
      return resumed->step;
    }
    engine_.parameters().load(State::Weights, plan_.model_folder.empty()
                                                  ? initial_weights(plan_.run.seed)
                                                  : open_weights(plan_.model_folder, engine_.layout()));
    return 0;
  }

  Metrics take_step(std::uint64_t number) {
    const auto start = std::chrono::steady_clock::now();
    const Share share = sequences_.read({sequences_taken_, plan_.run.batch});
    const Step step{number, learning_rate_at(plan_.optimizer, number, plan_.run.steps), share.targets};
    const StepResult result = engine_.train(share.batch, step);
    sequences_taken_ += plan_.run.batch;
    require_finite(result, number);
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

  void require_finite(const StepResult& result, std::uint64_t step) const {
    if (std::isfinite(result.loss) && std::isfinite(result.gradient_norm)) return;
    std::string message = fmt::format(
        "training diverged at step {}: the loss is {} and the gradient's norm is {}. Earlier checkpoints are "
        "kept; a lower optimizer.learning_rate may help",
        step, result.loss, result.gradient_norm);
    if (step == saved_step_ + 1 && has_any_before(folder_.checkpoints(), saved_step_)) {
      message += fmt::format(". It had the weights of {}; remove that to resume from an earlier one",
                             folder_.checkpoints().path_of(saved_step_).string());
    }
    throw InvalidData{message};
  }

  void discard_spare() const {
    if (member_.rank().value == 0 && plan_.run.keep_checkpoints == 1)
      discard_before(folder_.checkpoints(), saved_step_);
  }

  double validation_loss() {
    ShareReader reader{plan_.validation, {.length = plan_.sequence_length, .shuffle = false}, share_};
    const std::uint64_t count = reader.sequences();
    double sum = 0;
    std::size_t targets = 0;
    for (std::uint64_t first = 0; first < count; first += plan_.run.batch) {
      const Share share = reader.read({first, std::min<std::uint64_t>(plan_.run.batch, count - first)});
      sum += engine_.summed_loss(share.batch);
      targets += share.targets;
    }
    if (!std::isfinite(sum))
      throw InvalidData{"the run diverged: the validation loss after the last step is not finite"};
    return sum / static_cast<double>(targets);
  }

  void save_checkpoint(std::uint64_t step, double learning_rate) {
    if (metrics_file_) metrics_file_->sync();  // A resumed run must find every line up to its checkpoint.
    const DataPosition position{sequences_taken_, plan_.train.tokens(), plan_.sequence_length, plan_.shuffle,
                                plan_.run.seed};
    member_.save(engine_.parameters(), {step, learning_rate, position, plan_.model_texts});
    saved_step_ = step;
  }

  Member& member_;
  const RunPlan& plan_;
  RunFolder folder_;
  datasets::PositionRange share_;
  Engine engine_;
  ShareReader sequences_;
  std::uint64_t sequences_taken_ = 0;
  std::uint64_t saved_step_ = 0;  ///< Of the newest checkpoint.
  std::optional<OutputFile> metrics_file_;
  std::optional<ScalarLog> scalars_;
};

}  // namespace

EngineOptions RunPlan::engine_options(const ModelShape& shape, compute::Rank rank) const {
  const auto divided = [](std::size_t count, std::size_t parts) { return (count + parts - 1) / parts; };
  const std::vector<datasets::PositionRange> shares = batch_shares(run);
  const std::size_t most = std::ranges::max(shares, {}, &datasets::PositionRange::count).count;
  const std::size_t own = std::max<std::size_t>(shares.at(rank.value).count, 1);
  const std::size_t longest = std::max(train.examples.counts.longest, validation.examples.counts.longest);
  return {.model = shape,
          .optimizer = optimizer,
          .precision = run.precision,
          .zero_stage = run.zero_stage,
          .sequence_length = train.are_examples() ? padded_length(longest, sequence_length) : sequence_length,
          .most_sequences = own,
          .micro_batch = run.micro_batch.value_or(0),
          .recompute = run.recompute,
          .passes = divided(most, run.micro_batch.value_or(most))};
}

std::uint64_t train_language_model(Member& member, const RunPlan& plan) {
  return RankLoop{member, plan}.run();
}

}  // namespace troupe::train
