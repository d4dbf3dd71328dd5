// The driver's side of a run: check everything, start the gang, and export the model at the end.

#include <troupe/datasets/datasets.hpp>
#include <troupe/gpu/discovery.hpp>
#include <troupe/train/tensor_split.hpp>
#include <troupe/train/train.hpp>

#include "backend.hpp"
#include "checkpoint/checkpoint_files.hpp"
#include "checkpoint/spare.hpp"
#include "config/config_rules.hpp"
#include "data/corpus.hpp"
#include "files/metrics_lines.hpp"
#include "files/output_file.hpp"
#include "gang/proportions.hpp"
#include "registration.hpp"
#include "trainer/memory_check.hpp"
#include "trainer/rank_loop.hpp"
#include "trainer/rank_shares.hpp"
#include "trainer/run_folder.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <set>
#include <utility>

namespace troupe::train {
namespace {

class Trainer {
 public:
  Trainer(const Context& context, const Config& config, const RunOptions& options)
      : context_{context},
        config_{config},
        options_{options},
        folder_{config.run.output.empty() ? ""
                                          : std::filesystem::absolute(config.run.output).lexically_normal()},
        model_{find_model()} {
    check_shape(model_.shape);
    check_config(config, model_.shape);
    layout_ = model_layout(model_.shape);
    plan_ = {.optimizer = config.optimizer,
             .run = config.run,
             .sequence_length = config.data.sequence_length.value_or(model_.shape.context),
             .shuffle = config.data.shuffle};
    plan_.run.output = folder_.path();
    plan_.run.workers = count_workers(config.run);
    if (!config.model.from.empty()) plan_.model_folder = std::filesystem::absolute(config.model.from);
  }

  std::filesystem::path run() {
    const Corpus corpus{context_, config_.data, model_, folder_, std::bind_front(&Trainer::notify, this)};
    plan_.model_texts = model_.texts;
    const DeviceChoice device = choose_device();
    if (!plan_.run.tensor_split.empty()) settle_split(device);
    if (!config_.data.chat_format) check_memory(device);
    const FolderLock lock{folder_.path()};
    const std::uint64_t resumed_step = check_start();
    if (resumed_step == 0 && !plan_.model_folder.empty()) open_weights_once();
    if (config_.run.epochs || resumed_step < plan_.run.steps) {
      const GangOptions gang{
          .workers = plan_.run.workers,
          .device = device,
          .gpus = device == DeviceChoice::Cuda ? split_entries(plan_.run) : std::vector<std::size_t>{},
          .checkpoints = folder_.checkpoints().folder(),
          .keep_checkpoints = with_spare(plan_.run.keep_checkpoints),
          .stop_requested = options_.stop_requested};
      with_restarts(context_, gang, {plan_.run.max_restarts, std::bind_front(&Trainer::notify, this)},
                    [&](Gang& ranks) { train(ranks, corpus, device); });
    }
    folder_.rewind_to(plan_.run.steps);  // An earlier attempt may have gone further than its last checkpoint.
    folder_.replace_model([&](const std::filesystem::path& fresh) {
      export_checkpoint(folder_.checkpoints().path_of(plan_.run.steps), fresh);
    });
    return folder_.model();
  }

 private:
  void notify(const std::string& sentence) const {
    if (options_.on_notice) options_.on_notice(sentence);
  }

  /// What the newest checkpoint says, if there is one.
  [[nodiscard]] std::optional<RunRecord> last_saved() const {
    const Checkpoints checkpoints = folder_.checkpoints();
    const std::optional<std::uint64_t> step = checkpoints.newest();
    return step ? std::optional{checkpoints.record_of(*step)} : std::nullopt;
  }

  [[nodiscard]] ModelFiles find_model() const {
    const std::string& from = config_.model.from;
    if (from.empty()) return ModelFiles::describe(config_.model.shape);
    const auto saved = options_.resume && !std::filesystem::exists(from) ? last_saved() : std::nullopt;
    if (!saved) return ModelFiles::read(from);
    notify("model.from, " + from + ", is gone, so the checkpoint's copy of its config and tokenizer is used");
    return ModelFiles::parse(saved->model_texts, folder_.checkpoints().path_of(saved->step));
  }

  /// One gang's turn. Each reads the data anew, since a lost node takes its blocks with it.
  void train(Gang& gang, const Corpus& corpus, DeviceChoice device) {
    const std::optional<RunRecord> resumed = last_saved();
    const std::uint64_t done = resumed ? resumed->step : 0;
    plan_.train = corpus.read_train(gang.nodes());
    plan_.validation = corpus.read_validation(gang.nodes());
    if (config_.data.chat_format && !announced_) fit_to_rows(device);
    if (resumed) require_same_order(resumed->data);
    if (config_.run.epochs) plan_.run.steps = done + steps_left(*config_.run.epochs, resumed);
    if (plan_.run.steps == done) {
      notify(fmt::format("Every step is already done; the model is that of step {}", done));
      return;
    }
    if (std::exchange(announced_, true)) {
      notify(fmt::format("Going on with step {}: {}", done + 1, describe(gang)));
    } else {
      announce(gang, device);
    }
    folder_.rewind_to(done);
    run_steps(gang);
  }

  /// Sequences are padded to the longest row, not to the limit, so only now is their memory known.
  void fit_to_rows(DeviceChoice device) {
    report_truncation("data.train", plan_.train.examples.counts);
    report_truncation("data.validation", plan_.validation.examples.counts);
    check_memory(device);
  }

  void report_truncation(std::string_view key, const ExampleCounts& counts) const {
    if (counts.truncated == 0) return;
    notify(fmt::format(
        "{}: {} of {} rows are truncated to the data.sequence_length of {}{}", key, counts.truncated,
        counts.rows + counts.dropped, plan_.sequence_length,
        counts.dropped == 0
            ? ""
            : fmt::format(", and {} of those lose all their answer and are left out", counts.dropped)));
  }

  [[nodiscard]] std::uint64_t steps_left(double epochs, const std::optional<RunRecord>& resumed) const {
    return steps_for_epochs(epochs, plan_.train.order({.length = plan_.sequence_length}).size(),
                            plan_.run.batch, resumed ? resumed->data.sequences_taken : 0);
  }

  void run_steps(Gang& gang) {
    if (options_.on_start) options_.on_start(plan_.run.steps);
    // A job's dashboard follows the run through this file.
    std::optional<OutputFile> job_metrics;
    if (const char* path = std::getenv("TROUPE_JOB_METRICS"); path != nullptr && *path != '\0') {
      job_metrics.emplace(path, OutputFile::Mode::Append);
    }
    const std::vector<std::uint64_t> saved =
        gang.call<train_language_model>(plan_, [&](const Metrics& metrics) {
          if (job_metrics && metrics.at("step") > furthest_step_) job_metrics->write(metrics_line(metrics));
          furthest_step_ = std::max(furthest_step_, metrics.at("step"));
          if (options_.on_step) options_.on_step(metrics);
        });
    if (saved.front() == plan_.run.steps) return;
    throw Cancelled{fmt::format("Stopped after step {} of {}, and saved {}; go on with --resume",
                                saved.front(), plan_.run.steps,
                                folder_.checkpoints().path_of(saved.front()).string())};
  }

  /// So that a bad file is reported once, before any rank starts.
  void open_weights_once() const { static_cast<void>(open_weights(plan_.model_folder, layout_)); }

  [[nodiscard]] DeviceChoice choose_device() const {
    const std::vector<NodeInfo> nodes = context_.nodes();
    const bool wants_gpus = config_.run.device != DeviceChoice::Cpu && !plan_.run.tensor_split.empty();
    if (const std::size_t gpus = wants_gpus ? number_gpus(nodes).size() : 0; gpus > 0)
      require_gpu_for_each(plan_.run.tensor_split, gpus, "run.tensor_split");
    const BackendChoice backend = choose_backend(config_.run.device, plan_.run.workers, nodes);
    if (!backend.notice.empty()) notify(backend.notice);
    return backend.device;
  }

  /// Turns the proportions into numbers of sequences, so that an entry that would get none is off.
  void settle_split(DeviceChoice device) {
    std::vector<double>& split = plan_.run.tensor_split;
    const std::vector<std::size_t> counts =
        divide_by(proportions_for(context_, split, device, "run.tensor_split"), plan_.run.batch);
    split.assign(counts.begin(), counts.end());
    plan_.run.workers = count_workers(plan_.run);
  }

  void check_memory(DeviceChoice device) const {
    EngineOptions typical = plan_.engine_options(model_.shape, {0});
    typical.most_sequences = (plan_.run.batch + plan_.run.workers - 1) / plan_.run.workers;
    if (device == DeviceChoice::Cpu) {
      require_memory(typical, {plan_.run.workers}, context_);
      return;
    }
    // Only this machine's GPUs can be measured from here, and others may be larger.
    const std::vector<gpu::GpuInfo> gpus = gpu::discover().gpus;
    if (gpus.empty() || gpus.size() < number_gpus(context_.nodes()).size()) return;
    const std::uint64_t largest = std::ranges::max(gpus, {}, &gpu::GpuInfo::memory_bytes).memory_bytes;
    require_memory(typical, {plan_.run.workers}, static_cast<double>(largest), 1);
  }

  /// Returns the step to go on from, or 0 for a fresh start. The ranks verify the shards.
  [[nodiscard]] std::uint64_t check_start() const {
    const std::string name = folder_.path();
    if (!options_.resume && folder_.holds_a_run()) {
      throw AlreadyExists{name + " already holds a run; go on with --resume, or choose another run.output"};
    }
    folder_.checkpoints().require_own();
    const std::optional<RunRecord> saved = last_saved();
    if (!saved) {
      if (exists(folder_.model()))
        throw AlreadyExists{name + " holds a finished model, but no checkpoint to resume from"};
      if (options_.resume)
        notify("No checkpoint was ever completed in " + name + ", so the run starts afresh");
      return 0;
    }
    const std::string path = folder_.checkpoints().path_of(saved->step);
    if (!config_.run.epochs && saved->step > plan_.run.steps) {
      throw InvalidArgument{fmt::format("run.steps is {}, but {} is already further", plan_.run.steps, path)};
    }
    CheckpointReader{path}.require_layout(layout_);
    require_same_shape(ModelFiles::parse(saved->model_texts, path).shape, path);
    notify(saved->step == plan_.run.steps
               ? fmt::format("All {} steps are already done, so no data is read", saved->step)
               : "Resuming from " + path);
    return saved->step;
  }

  /// For what the tensors' shapes do not show.
  void require_same_shape(const ModelShape& saved, const std::string& path) const {
    const ModelShape now = ModelFiles::parse(model_.texts, plan_.model_folder).shape;
    if (now.heads != saved.heads) {
      throw InvalidArgument{
          fmt::format("model.heads is {}, but {} was trained with {}", now.heads, path, saved.heads)};
    }
    if (now == saved) return;
    throw InvalidArgument{fmt::format(
        "{} is of a model with another {}; its manifest.json holds that config.json", path,
        now.rotary != saved.rotary ? "rotary base or scaling" : "context, norm epsilon or number of heads")};
  }

  /// A position in the data means nothing under another order.
  void require_same_order(const DataPosition& saved) const {
    const auto require_same = [](std::string_view what, auto now, auto before) {
      if (now == before) return;
      throw InvalidArgument{
          fmt::format("cannot resume: {} is {}, but was {}. To go on from these weights with other data, "
                      "export the checkpoint and use it as model.from",
                      what, now, before)};
    };
    require_same("the number of tokens in data.train", plan_.train.tokens(), saved.tokens);
    require_same("data.sequence_length", plan_.sequence_length, saved.sequence_length);
    require_same("data.shuffle", plan_.shuffle, saved.shuffle);
    if (plan_.shuffle) require_same("run.seed", plan_.run.seed, saved.seed);
  }

  static std::string counted(std::size_t count, std::string_view noun) {
    return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
  }

  static std::string describe(const Gang& gang) {
    return fmt::format("{} on {}, {}", counted(gang.nodes().size(), "worker"),
                       counted(std::set(gang.nodes().begin(), gang.nodes().end()).size(), "node"),
                       gang.device_name());
  }

  void announce(const Gang& gang, DeviceChoice device) const {
    const std::uint64_t rows = plan_.train.examples.counts.rows;
    notify(fmt::format("Training {} parameters on {} tokens{}: {}, ZeRO stage {}{}",
                       count_parameters(layout_), plan_.train.tokens(),
                       rows == 0 ? "" : " in " + counted(rows, "row"), describe(gang), plan_.run.zero_stage,
                       plan_.run.precision == Precision::Bf16 ? ", in bf16" : ""));
    if (!plan_.run.tensor_split.empty()) {
      std::string counts;
      for (const datasets::PositionRange& share : batch_shares(plan_.run))
        counts += fmt::format("{}{}", counts.empty() ? "" : ", ", share.count);
      notify("The workers take " + counts + " sequences of each batch");
    }
    if (device == DeviceChoice::Cpu && plan_.run.precision == Precision::Bf16) {
      notify("On a CPU bf16 is emulated: it rounds as a GPU would, and is slower than fp32");
    }
    if (plan_.optimizer.schedule == Schedule::Constant && plan_.optimizer.final_learning_rate) {
      notify("optimizer.final_learning_rate has no effect, because optimizer.schedule is \"constant\"");
    }
  }

  const Context& context_;
  const Config& config_;
  const RunOptions& options_;
  RunFolder folder_;
  ModelFiles model_;
  Layout layout_;
  RunPlan plan_;
  bool announced_ = false;
  double furthest_step_ = 0;  ///< Of all gangs so far.
};

}  // namespace

void add_trainer_to(Registry& code) {
  datasets::add_to(code);
  add_gang_actor(code);
  add_generation(code);
  add_memory_probe(code);
  add_tokenizing(code);
  add_gang_function<train_language_model>(code, "train_language_model");
}

std::filesystem::path run(const Context& context, const Config& config, const RunOptions& options) {
  require_added(context);
  return Trainer{context, config, options}.run();
}

}  // namespace troupe::train
