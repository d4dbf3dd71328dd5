#include "trainer/trainer.hpp"

#include <troupe/train/tensor_split.hpp>

#include "backend.hpp"
#include "checkpoint/checkpoint_files.hpp"
#include "checkpoint/retention.hpp"
#include "config/config_rules.hpp"
#include "files/metrics_lines.hpp"
#include "files/output_file.hpp"
#include "files/paths.hpp"
#include "files/scalar_log.hpp"
#include "gang/proportions.hpp"
#include "trainer/checkpoint_manager.hpp"
#include "trainer/memory_check.hpp"
#include "trainer/rank_shares.hpp"
#include "trainer/run_notices.hpp"

#include <fmt/core.h>

#include <cmath>
#include <deque>
#include <numeric>

namespace troupe::train {

Trainer::Trainer(const Context& context, const OptimizerConfig& optimizer, const RunConfig& run,
                 const RunOptions& options)
    : context_{context},
      options_{options},
      optimizer_{optimizer},
      run_{run},
      folder_{normal_path(run.output)} {
  run_.workers = count_workers(run_);
  std::vector<double>& split = run_.tensor_split;
  const std::vector<NodeInfo> nodes = context.nodes();
  const bool names_gpus = run.device != DeviceChoice::Cpu && !split.empty();
  if (const std::size_t gpus = names_gpus ? number_gpus(nodes).size() : 0; gpus > 0)
    require_gpu_for_each(split, gpus, "run.tensor_split");
  const BackendChoice backend = choose_backend(run.device, run_.workers, nodes);
  if (!backend.notice.empty()) notify(backend.notice);
  device_ = backend.device;
  if (split.empty()) return;
  // The proportions become numbers of sequences, so that an entry that would get none is off.
  const std::vector<std::size_t> counts =
      divide_by(proportions_for(context, split, device_, "run.tensor_split"), run_.batch);
  split.assign(counts.begin(), counts.end());
  run_.workers = count_workers(run_);
}

void Trainer::notify(const std::string& sentence) const {
  if (options_.on_notice) options_.on_notice(sentence);
}

ModelPlan Trainer::plan_for(const ModelFiles& files, const ModelSource& source) const {
  return {.texts = files.texts,
          .source = source,
          .optimizer = optimizer_,
          .run = run_,
          .on_gpu = device_ == DeviceChoice::Cuda};
}

void Trainer::require_memory(std::span<const ModelPlan> models) {
  if (!std::exchange(memory_checked_, true)) train::require_memory(models, context_);
}

std::filesystem::path Trainer::run(Algorithm& algorithm) {
  const FolderLock lock{folder_.path()};
  done_ = check_start(algorithm).value_or(RunRecord{});
  if (run_.epochs || done_.step < run_.steps) {
    const GangOptions gang = gang_options(algorithm.count_gpu_users());
    with_restarts(context_, gang, {run_.max_restarts, std::bind_front(&Trainer::notify, this)},
                  [&](Gang& first) {
                    try {
                      attempt(algorithm, first, gang);
                    } catch (...) {
                      algorithm.release_workers();
                      throw;
                    }
                    algorithm.release_workers();
                  });
  }
  folder_.rewind_to(done_.step);  // An earlier attempt may have gone further than its last checkpoint.
  export_model();
  return folder_.model();
}

std::optional<RunRecord> Trainer::last_saved() const {
  const Checkpoints checkpoints = folder_.checkpoints();
  const std::optional<std::uint64_t> step = checkpoints.newest();
  if (!step) return std::nullopt;
  RunRecord record = checkpoints.record_of(*step);
  check_notes_of_best(record, checkpoints.path_of(*step));
  // Only the newest checkpoint's best is kept, and the user may have removed that newest one.
  if (const auto best = best_step_of(record); best && !path_exists(checkpoints.path_of(*best)))
    forget_best(record);
  return record;
}

/// The ranks verify the shards.
std::optional<RunRecord> Trainer::check_start(Algorithm& algorithm) const {
  const std::string name = folder_.path();
  if (!options_.resume && folder_.holds_a_run())
    throw AlreadyExists{name + " already holds a run; go on with --resume, or choose another run.output"};
  folder_.checkpoints().require_own();
  std::optional<RunRecord> saved = last_saved();
  if (!saved) {
    if (path_exists(folder_.model()))
      throw AlreadyExists{name + " holds a finished model, but no checkpoint to resume from"};
    if (options_.resume) notify("No checkpoint was ever completed in " + name + ", so the run starts afresh");
    algorithm.check_start(saved, "");
    return saved;
  }
  const std::string path = folder_.checkpoints().path_of(saved->step);
  if (!run_.epochs && saved->step > run_.steps)
    throw InvalidArgument{fmt::format("run.steps is {}, but {} is already further", run_.steps, path)};
  algorithm.check_start(saved, path);
  notify(saved->step == run_.steps
             ? fmt::format("All {} steps are already done, so no data is read", saved->step)
             : "Resuming from " + path);
  return saved;
}

GangOptions Trainer::gang_options(std::size_t gpu_users) const {
  GangOptions gang{.workers = run_.workers,
                   .device = device_,
                   .checkpoints = folder_.checkpoints().folder(),
                   .stop_requested = options_.stop_requested};
  if (device_ != DeviceChoice::Cuda) return gang;
  gang.gpus = split_entries(run_);
  if (gpu_users > 1) {
    // Rank i of every gang shares GPU i. Left free, two ranks of one gang might, which NCCL refuses.
    gang.gpus.resize(run_.workers);
    std::iota(gang.gpus.begin(), gang.gpus.end(), 0);
    gang.gpu_share = gpu_share_among(gpu_users);
  }
  return gang;
}

/// Trains on one gang, until the run ends or the gang fails. Each attempt reads the data anew, since a lost
/// node takes its blocks with it.
void Trainer::attempt(Algorithm& algorithm, Gang& first, const GangOptions& options) {
  const std::optional<RunRecord> saved = last_saved();
  done_ = saved.value_or(RunRecord{});
  const Workload work = algorithm.prepare(first, saved);
  if (run_.epochs)
    run_.steps =
        done_.step + steps_for_epochs(*run_.epochs, work.items, run_.batch, done_.data.sequences_taken);
  if (run_.steps == done_.step) {
    notify(fmt::format("Every step is already done; the model is that of step {}", done_.step));
    return;
  }
  require_memory(work.models);
  if (std::exchange(announced_, true)) {
    notify(fmt::format("Going on with step {}: {}", done_.step + 1,
                       describe_workers(first, work.models.size())));
  } else {
    for (const std::string& sentence : opening_notices(work.models, algorithm.describe_data(), first))
      notify(sentence);
    if (optimizer_.warmup_steps > run_.steps) {
      notify(
          fmt::format("optimizer.warmup_steps is {}, so the run of {} steps never reaches its learning rate",
                      optimizer_.warmup_steps, run_.steps));
    }
  }
  rewind(work.models);

  std::deque<Gang> others;
  std::vector<ModelGroup> groups;
  groups.reserve(work.models.size());
  for (const ModelPlan& model : work.models)
    groups.emplace_back(groups.empty() ? first : others.emplace_back(context_, options), model, done_.step);
  algorithm.start(groups, done_);
  if (run_.keep_best && done_.step != 0 && !has_comparable_best(done_, algorithm.validation_metric())) {
    notify(fmt::format(
        "run.keep_best starts from step {}, since no earlier checkpoint is known to be the best on this "
        "validation data",
        done_.step));
    forget_best(done_);
    if (note_if_best(done_, algorithm.validation_metric(), algorithm.validate())) algorithm.keep_validation();
  }
  if (options_.on_start) options_.on_start(run_.steps);
  take_steps(algorithm, groups);
}

/// By SAVE-ORDER-1, the other models' checkpoints may be ahead of the first's, and are never behind.
void Trainer::rewind(std::span<const ModelPlan> models) const {
  folder_.rewind_to(done_.step);
  for (const ModelPlan& model : models.subspan(1)) {
    if (!model.is_trained()) continue;
    const Checkpoints own{model.checkpoints};
    own.discard_after(done_.step);
    if (own.newest().value_or(0) != done_.step)
      throw InvalidData{"cannot resume: " + own.path_of(done_.step).string() + " is missing or incomplete"};
  }
}

void Trainer::take_steps(Algorithm& algorithm, std::span<const ModelGroup> groups) {
  OutputFile metrics_file{folder_.metrics(), OutputFile::Mode::Append};
  ScalarLog scalars{folder_.tensorboard(), done_.step + 1};
  CheckpointManager manager{groups, run_, done_};
  const auto is_due = [&](std::optional<std::uint64_t> every) {
    return done_.step == run_.steps || done_.step % every.value_or(run_.steps) == 0;
  };
  for (bool stopping = false; !stopping && done_.step < run_.steps;) {
    Metrics metrics = take_step(algorithm);
    require_finite(metrics, manager);
    manager.mark_weights_healthy();
    bool best = false;
    if (is_due(run_.validate_every)) {
      metrics.merge(algorithm.validate());
      require_finite(metrics, manager);
      best = run_.keep_best && note_if_best(done_, algorithm.validation_metric(), metrics);
      if (best || !run_.keep_best) algorithm.keep_validation();
    }
    metrics_file.write(metrics_line(metrics));
    scalars.write(done_.step, metrics);
    if (options_.on_step) options_.on_step(metrics);

    stopping = options_.stop_requested && options_.stop_requested();
    if (!stopping && !best && !is_due(run_.checkpoint_every)) continue;
    metrics_file.sync();  // A resumed run must find every line up to its checkpoint.
    scalars.share();
    algorithm.describe(done_);
    // A background save is completed only after a later step, so a quick one is worth waiting for.
    const std::chrono::duration<double> max_wait{metrics.at("step_s") / 20};
    const bool is_last_save = stopping || done_.step == run_.steps;
    manager.save(done_, is_last_save ? std::nullopt : std::optional{max_wait});
  }
  if (done_.step == run_.steps) {
    manager.mark_weights_healthy();
    return;
  }
  throw Cancelled{fmt::format("Stopped after step {} of {}, and saved {}; go on with --resume", done_.step,
                              run_.steps, folder_.checkpoints().path_of(done_.step).string())};
}

Metrics Trainer::take_step(Algorithm& algorithm) {
  const auto start = std::chrono::steady_clock::now();
  const TrainingStep step{done_.step + 1, done_.data.sequences_taken,
                          learning_rate_at(optimizer_, done_.step + 1, run_.steps),
                          done_.step + 1 == run_.steps};
  Metrics metrics = algorithm.step(step);
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  done_.step = step.number;
  done_.learning_rate = step.learning_rate;
  done_.data.sequences_taken += run_.batch;
  metrics["step"] = static_cast<double>(step.number);
  metrics["learning_rate"] = step.learning_rate;
  metrics["step_s"] = taken.count();
  metrics["tokens_per_s"] = metrics.at("tokens") / taken.count();
  return metrics;
}

void Trainer::require_finite(const Metrics& metrics, CheckpointManager& manager) const {
  const auto fault =
      std::ranges::find_if(metrics, [](const auto& metric) { return !std::isfinite(metric.second); });
  if (fault == metrics.end()) return;
  manager.finish();
  // If the loss is not finite either, the message names the loss.
  const auto& [name, value] = std::isfinite(metrics.at("loss")) ? *fault : *metrics.find("loss");
  std::string message = fmt::format(
      "training diverged at step {}: the {} is {}. Earlier checkpoints are kept; a lower "
      "optimizer.learning_rate may help",
      done_.step, name, value);
  const Checkpoints checkpoints = folder_.checkpoints();
  if (done_.step == manager.saved_step() + 1 && has_any_before(checkpoints, manager.saved_step())) {
    message += fmt::format(". It had the weights of {}; remove that to resume from an earlier one",
                           checkpoints.path_of(manager.saved_step()).string());
  }
  throw InvalidData{message};
}

void Trainer::export_model() const {
  std::optional<std::uint64_t> best = best_step_of(done_);
  if (best && run_.keep_best) {
    notify(fmt::format("The model is that of step {}, which did best in validation", *best));
  } else if (best) {
    notify(fmt::format(
        "The model is that of the last step, since run.keep_best is off. The earlier best, {}, is kept",
        folder_.checkpoints().path_of(*best).string()));
    best.reset();
  }
  const std::filesystem::path checkpoint = folder_.checkpoints().path_of(best.value_or(done_.step));
  if (in_object_store(folder_.path())) {
    export_in_place(checkpoint, folder_.model(), run_.export_precision);
    return;
  }
  folder_.replace_model([&](const std::filesystem::path& fresh) {
    export_checkpoint(checkpoint, fresh, run_.export_precision);
  });
}

}  // namespace troupe::train
