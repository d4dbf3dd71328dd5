// The driver's side of a run: check everything, start the gang, and export the model at the end.

#include <troupe/datasets/datasets.hpp>
#include <troupe/train/train.hpp>

#include "backend.hpp"
#include "checkpoint/checkpoint_files.hpp"
#include "config_rules.hpp"
#include "files/output_file.hpp"
#include "registration.hpp"
#include "trainer/corpus.hpp"
#include "trainer/memory_check.hpp"
#include "trainer/rank_loop.hpp"
#include "trainer/run_folder.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <set>

namespace troupe::train {
namespace {

class Trainer {
 public:
  Trainer(const Context& context, const Config& config, const RunOptions& options)
      : context_{context},
        config_{config},
        options_{options},
        model_{config.model.from.empty() ? ModelFiles::describe(config.model.shape)
                                         : ModelFiles::read(config.model.from)} {
    check_shape(model_.shape);
    check_config(config, model_.shape);
    layout_ = model_layout(model_.shape);
    plan_ = {.optimizer = config.optimizer,
             .run = config.run,
             .sequence_length = config.data.sequence_length.value_or(model_.shape.context),
             .shuffle = config.data.shuffle};
    plan_.run.output = std::filesystem::absolute(config.run.output).lexically_normal();
    if (!config.model.from.empty()) plan_.model_folder = std::filesystem::absolute(config.model.from);
  }

  std::filesystem::path run() {
    const Corpus corpus{context_, config_.data, model_};
    plan_.model_texts = model_.texts;
    const DeviceChoice device = choose_device();
    const RunFolder folder{plan_.run.output};
    const FolderLock lock{folder.path()};
    const std::optional<RunRecord> resumed = find_start(folder);
    plan_.resumed_step = resumed ? resumed->step : 0;
    if (!resumed && !plan_.model_folder.empty()) open_weights_once();

    if (config_.run.epochs || plan_.resumed_step < plan_.run.steps) train(corpus, device, folder, resumed);
    CheckpointReader last{folder.checkpoint(plan_.run.steps)};
    folder.replace_model([&](const std::filesystem::path& fresh) {
      save_model(fresh, ModelFiles::parse(last.manifest().run.model_texts, folder.path()),
                 last.source(State::Weights));
    });
    return folder.model();
  }

 private:
  void notify(const std::string& sentence) const {
    if (options_.on_notice) options_.on_notice(sentence);
  }

  void train(const Corpus& corpus, DeviceChoice device, const RunFolder& folder,
             const std::optional<RunRecord>& resumed) {
    Gang gang{context_, {.workers = plan_.run.workers, .device = device}};
    plan_.train = corpus.read_train(gang.nodes());
    plan_.validation = corpus.read_validation(gang.nodes());
    if (config_.data.chat_format) fit_to_rows(device);
    if (resumed) require_same_order(resumed->data);
    if (config_.run.epochs) plan_.run.steps = plan_.resumed_step + steps_left(*config_.run.epochs, resumed);
    if (plan_.run.steps == plan_.resumed_step) {
      notify("Every epoch is already done");
      return;
    }
    announce(gang, device);
    folder.rewind_to(plan_.resumed_step);
    run_steps(gang);
  }

  /// Sequences are padded to the longest row, not to the limit, so only now is their memory known.
  void fit_to_rows(DeviceChoice device) {
    report_truncation("data.train", plan_.train.examples.counts);
    report_truncation("data.validation", plan_.validation.examples.counts);
    plan_.sequence_length =
        std::max(plan_.train.examples.counts.longest, plan_.validation.examples.counts.longest);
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

  void run_steps(Gang& gang) const {
    if (options_.on_start) options_.on_start(plan_.run.steps);
    // A job's dashboard follows the run through this file.
    std::optional<OutputFile> job_metrics;
    if (const char* path = std::getenv("TROUPE_JOB_METRICS"); path != nullptr && *path != '\0') {
      job_metrics.emplace(path, OutputFile::Mode::Append);
    }
    gang.run<train_language_model>(plan_, [&](const Metrics& metrics) {
      if (job_metrics) job_metrics->write(metrics_line(metrics));
      if (options_.on_step) options_.on_step(metrics);
    });
  }

  /// So that a bad file is reported once, before any rank starts.
  void open_weights_once() const { static_cast<void>(open_weights(plan_.model_folder, layout_)); }

  [[nodiscard]] DeviceChoice choose_device() const {
    const BackendChoice backend = choose_backend(config_.run.device, plan_.run.workers, context_.nodes());
    if (!backend.notice.empty()) notify(backend.notice);
    if (!config_.data.chat_format) check_memory(backend.device);
    return backend.device;
  }

  void check_memory(DeviceChoice device) const {
    if (device != DeviceChoice::Cpu) return;
    require_memory(plan_.engine_options(model_.shape), {plan_.run.workers}, available_memory());
  }

  /// What the checkpoint to go on from says, or nothing for a fresh start.
  [[nodiscard]] std::optional<RunRecord> find_start(const RunFolder& folder) const {
    const std::string name = folder.path();
    if (!options_.resume && folder.holds_a_run()) {
      throw AlreadyExists{name + " already holds a run; go on with --resume, or choose another run.output"};
    }
    folder.require_own_checkpoints();
    const std::optional<std::uint64_t> step = folder.newest_checkpoint();
    if (!step) {
      if (exists(folder.model()))
        throw AlreadyExists{name + " holds a finished model, but no checkpoint to resume from"};
      if (options_.resume)
        notify("No checkpoint was ever completed in " + name + ", so the run starts afresh");
      return std::nullopt;
    }
    const std::string path = folder.checkpoint(*step);
    const CheckpointReader checkpoint{path};
    const RunRecord& record = checkpoint.manifest().run;
    if (record.step != *step) throw InvalidData{fmt::format("{} holds step {}", path, record.step)};
    if (!config_.run.epochs && *step > plan_.run.steps) {
      throw InvalidArgument{fmt::format("run.steps is {}, but {} is already further", plan_.run.steps, path)};
    }
    checkpoint.require_layout(layout_);
    if (const std::size_t heads = ModelFiles::parse(record.model_texts, path).shape.heads;
        heads != model_.shape.heads) {
      throw InvalidArgument{
          fmt::format("model.heads is {}, but {} was trained with {}", model_.shape.heads, path, heads)};
    }
    checkpoint.verify();
    notify(*step == plan_.run.steps ? fmt::format("All {} steps are already done, so no data is read", *step)
                                    : "Resuming from " + path);
    return record;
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

  void announce(const Gang& gang, DeviceChoice device) const {
    const auto counted = [](std::size_t count, std::string_view noun) {
      return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
    };
    const std::uint64_t rows = plan_.train.examples.counts.rows;
    notify(fmt::format("Training {} parameters on {} tokens{}: {} on {}, {}, ZeRO stage {}",
                       count_parameters(layout_), plan_.train.tokens(),
                       rows == 0 ? "" : " in " + counted(rows, "row"), counted(plan_.run.workers, "worker"),
                       counted(std::set(gang.nodes().begin(), gang.nodes().end()).size(), "node"),
                       gang.device_name(), plan_.run.zero_stage));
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
  ModelFiles model_;
  Layout layout_;
  RunPlan plan_;
};

}  // namespace

void add_to(Registry& code) {
  datasets::add_to(code);
  add_gang_actor(code);
  add_tokenizing(code);
  add_gang_function<train_language_model>(code, "train_language_model");
}

std::filesystem::path run(const Context& context, const Config& config, const RunOptions& options) {
  require_added(context);
  return Trainer{context, config, options}.run();
}

}  // namespace troupe::train
