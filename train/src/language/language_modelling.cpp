// Pretraining and fine-tuning: the algorithm of `troupe train`.

#include "config/config_rules.hpp"
#include "data/corpus.hpp"
#include "language/corpus_steps.hpp"
#include "language/starting_model.hpp"
#include "registration.hpp"
#include "trainer/job_metrics.hpp"
#include "trainer/run_notices.hpp"
#include "trainer/trainer.hpp"

#include <fmt/core.h>

namespace troupe::train {
namespace {

constexpr const char* base_model_note = "base_model";

class LanguageModelling final : public Algorithm {
 public:
  LanguageModelling(const Context& context, const Config& config, StartingModel model, Trainer& trainer)
      : config_{config},
        trainer_{trainer},
        model_{std::move(model)},
        corpus_{context, config.data, model_.files, trainer.folder(),
                std::bind_front(&Trainer::notify, &trainer)},
        data_{.order = {config.data.sequence_length.value_or(model_.files.shape.context), config.data.shuffle,
                        config.run.seed}} {
    // The memory that conversations need is known only once they have been read.
    if (corpus_.has_conversations()) return;
    trainer.require_memory(std::array{plan()});
    if (config.data.packing)
      trainer.notify("data.packing has no effect, because running text already fills every sequence");
  }

  void check_start(const std::optional<RunRecord>& saved, const std::string& path) override {
    if (!saved || config_.lora) model_.check_weights();
    if (config_.lora) base_fingerprint_ = model_.base_fingerprint();
    if (!saved) return;
    model_.require_same_as(*saved, path);
    if (config_.lora && saved->notes.contains(base_model_note) &&
        saved->notes.at(base_model_note) != base_fingerprint_) {
      throw InvalidArgument{"model.from has other weights than the base model that " + path +
                            " was trained on"};
    }
  }

  Workload prepare(const Gang& gang, const std::optional<RunRecord>& saved) override {
    const bool first = data_.train.tokens() == 0;
    data_.train = corpus_.read_train(gang.nodes());
    data_.validation = corpus_.read_validation(gang.nodes());
    if (first) {
      report_truncation("data.train", data_.train);
      report_truncation("data.validation", data_.validation);
    }
    if (saved) require_same_order(saved->data);
    return {{plan()}, data_.train.order(data_.order).size()};
  }

  [[nodiscard]] std::string describe_data() const override {
    const std::uint64_t rows = data_.train.examples.counts.rows;
    return fmt::format("{} tokens{}", data_.train.tokens(), rows == 0 ? "" : " in " + counted(rows, "row"));
  }

  void start(std::span<const ModelGroup> groups, const RunRecord& /*done*/) override {
    group_ = &groups.front();
    give_corpus(*group_, data_);
  }

  Metrics step(const TrainingStep& step) override {
    Metrics metrics = train_on_corpus(*group_, step);
    const double targets = metrics.extract("targets").mapped();
    if (data_.train.are_examples()) metrics["answer_tokens"] = targets;
    return metrics;
  }

  Metrics validate() override {
    if (data_.validation.tokens() == 0) return {};
    return {{"validation_loss", validate_on_corpus(*group_).at("loss")}};
  }

  [[nodiscard]] ValidationMetric validation_metric() const override {
    return {.data =
                fmt::format("{} tokens, in sequences of {}", data_.validation.tokens(), data_.order.length)};
  }

  void describe(RunRecord& record) const override {
    record.data = {record.data.sequences_taken, data_.train.tokens(), data_.order.length, data_.order.shuffle,
                   data_.order.seed};
    if (config_.lora) record.notes[base_model_note] = base_fingerprint_;
  }

 private:
  [[nodiscard]] ModelPlan plan() const {
    ModelPlan plan = trainer_.plan_for(model_.files, model_.source);
    plan.lora_from = model_.lora_from;
    plan.checkpoints = trainer_.folder().checkpoints().folder();
    plan.longest = data_.longest();
    plan.packed_length = config_.data.packing && corpus_.has_conversations() ? data_.order.length : 0;
    return plan;
  }

  void report_truncation(const std::string& key, const Samples& samples) const {
    if (const auto notice = truncation_notice(samples.examples.counts, data_.order.length))
      trainer_.notify(key + ": " + *notice);
  }

  /// A position in the data means nothing under another order.
  void require_same_order(const DataPosition& saved) const {
    const auto require_same = [&](std::string_view what, auto now, auto before) {
      if (now == before) return;
      throw InvalidArgument{
          fmt::format("cannot resume: {} is {}, but was {}. To go on from these weights with other data, "
                      "export the checkpoint and use it as {}",
                      what, now, before, config_.lora ? "lora.from" : "model.from")};
    };
    require_same("the number of tokens in data.train", data_.train.tokens(), saved.tokens);
    require_same("data.sequence_length", data_.order.length, saved.sequence_length);
    require_same("data.shuffle", data_.order.shuffle, saved.shuffle);
    if (data_.order.shuffle) require_same("run.seed", data_.order.seed, saved.seed);
  }

  const Config& config_;
  Trainer& trainer_;
  StartingModel model_;
  Corpus corpus_;
  RankCorpus data_;
  std::string base_fingerprint_;
  const ModelGroup* group_ = nullptr;
};

}  // namespace

std::filesystem::path run(const Context& context, const Config& config, const RunOptions& options) {
  require_added(context);
  StartingModel model = StartingModel::find(config, options);
  const RunOptions reporting = with_job_metrics(options);
  Trainer trainer{context, config.optimizer, config.run, reporting};
  LanguageModelling algorithm{context, config, std::move(model), trainer};
  return trainer.run(algorithm);
}

MemoryEstimate estimate_memory(const Config& config, const RunOptions& options) {
  const StartingModel model = StartingModel::find(config, options);
  const std::size_t length = config.data.sequence_length.value_or(model.files.shape.context);
  ModelPlan plan{.texts = model.files.texts,
                 .checkpoints = config.run.output,
                 .optimizer = config.optimizer,
                 .run = config.run,
                 .on_gpu = config.run.device != DeviceChoice::Cpu,
                 .longest = length,
                 .packed_length = config.data.packing ? length : 0};
  plan.run.workers = count_workers(config.run);
  if (std::ranges::none_of(plan.run.tensor_split, [](double entry) { return entry > 0; }))
    plan.run.tensor_split.clear();
  const MemoryNeed need = plan.memory_per_rank();
  const Layout layout = model.files.layout();
  return {count_parameters(layout), count_parameters(trained_part(layout)), need.device, need.host};
}

}  // namespace troupe::train
