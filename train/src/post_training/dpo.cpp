#include "config/requirements.hpp"
#include "post_training/dpo_loss.hpp"
#include "post_training/policy.hpp"
#include "post_training/post_training_config.hpp"
#include "registration.hpp"
#include "rlhf/inputs.hpp"
#include "rlhf/preferences.hpp"
#include "rlhf/sequence_calls.hpp"
#include "trainer/job_metrics.hpp"

#include <fmt/core.h>

namespace troupe::train::dpo {
namespace {

using rlhf::Sequence;

constexpr std::size_t default_sequence_length = 1024;

std::size_t common_prefix(std::span<const std::int32_t> one, std::span<const std::int32_t> other) {
  return static_cast<std::size_t>(std::ranges::mismatch(one, other).in1 - one.begin());
}

/// Reads the rows of one key. It gives two sequences for each row whose answers differ.
class PairReader {
 public:
  PairReader(const Policy& policy, const DataConfig& data)
      : policy_{policy},
        length_{data.sequence_length.value_or(
            std::min(policy.start().files.shape.context, default_sequence_length))} {}

  void add(const rlhf::Preference& row) {
    const std::vector<std::int32_t> prompt = policy_.encode_prompt(row.prompt, warnings_);
    std::array both{policy_.encode_answered(row.prompt, row.chosen, warnings_),
                    policy_.encode_answered(row.prompt, row.rejected, warnings_)};
    ++rows_;
    if (std::max(both[0].size(), both[1].size()) > length_) ++truncated_;
    for (std::vector<std::int32_t>& tokens : both) tokens.resize(std::min(tokens.size(), length_));
    // The prompt's last token may join an answer's first, and is then the answer's.
    const std::size_t start =
        std::max<std::size_t>(std::min(common_prefix(prompt, both[0]), common_prefix(prompt, both[1])), 1);
    if (both[0] == both[1] || std::min(both[0].size(), both[1].size()) <= start) return;
    for (std::vector<std::int32_t>& tokens : both) {
      const std::size_t count = tokens.size() - start;
      pairs_.push_back({std::move(tokens), start - 1, count});
    }
  }

  [[nodiscard]] std::vector<Sequence> finish(std::string_view key, const Trainer& trainer) {
    const auto tell = [&](const std::string& sentence) {
      trainer.notify(fmt::format("{}: {}", key, sentence));
    };
    std::ranges::for_each(warnings_, tell);
    if (truncated_ != 0)
      tell(fmt::format("{} of {} pairs are truncated to the data.sequence_length of {}", truncated_, rows_,
                       length_));
    if (const std::size_t useless = rows_ - pairs_.size() / 2; useless != 0) {
      const std::string fault =
          fmt::format("in {} of {} pairs an answer is empty, or the two do not differ within {} tokens",
                      useless, rows_, length_);
      if (pairs_.empty()) throw InvalidData{fmt::format("{}: {}", key, fault)};
      tell(fault + ", so they are left out");
    }
    return std::move(pairs_);
  }

 private:
  const Policy& policy_;
  std::size_t length_;
  std::vector<Sequence> pairs_;
  std::size_t rows_ = 0;
  std::size_t truncated_ = 0;
  std::set<std::string> warnings_;
};

class Dpo final : public rlhf::RowAlgorithm {
 public:
  Dpo(const Config& config, const Policy& policy, const Trainer& trainer, std::vector<Sequence> pairs,
      std::vector<Sequence> held_out)
      : RowAlgorithm{policy.row_order(held_out.size() / 2),
                     {policy.plans(trainer, std::max(longest_of(pairs), longest_of(held_out)), 2, true),
                      pairs.size() / 2},
                     policy.fingerprints("DPO", rlhf::fingerprint_of(pairs))},
        config_{config},
        policy_{policy},
        pairs_{std::move(pairs)},
        held_out_{.sequences = std::move(held_out), .beta = config.beta, .kind = config.loss} {}

  void check_start(const std::optional<RunRecord>& saved, const std::string& path) override {
    RowAlgorithm::check_start(saved, path);
    if (saved) policy_.start().require_same_as(*saved, path);
  }

  Metrics step(const TrainingStep& step) override {
    PairBatch batch{.beta = config_.beta, .kind = config_.loss};
    std::size_t tokens = 0;
    for (const std::size_t pair : items_at(step.position)) {
      for (const Sequence& sequence : std::span{pairs_}.subspan(2 * pair, 2))
        tokens += batch.sequences.emplace_back(sequence).tokens.size();
    }
    batch.reference = reference_log_probabilities(policy_, groups(), batch.sequences);
    const rlhf::UpdateResult result = rlhf::update_model(model(0), batch, step.number, step.learning_rate);
    Metrics metrics = batch.metrics(result.outputs);
    metrics["grad_norm"] = result.gradient_norm;
    metrics["tokens"] = static_cast<double>(tokens);
    return metrics;
  }

  Metrics validate() override {
    if (held_out_.sequences.empty()) return {};
    if (held_out_.reference.empty())
      held_out_.reference = reference_log_probabilities(policy_, groups(), held_out_.sequences);
    const Metrics all = held_out_.metrics(rlhf::evaluate_sequences(model(0), held_out_.sequences));
    return {{"validation_loss", all.at("loss")},
            {"validation_accuracy", all.at("accuracy")},
            {"validation_margin", all.at("margin")}};
  }

 private:
  const Config& config_;
  const Policy& policy_;
  std::vector<Sequence> pairs_;
  PairBatch held_out_;
};

}  // namespace

std::filesystem::path run(const Context& context, const Config& config, const RunOptions& options) {
  require_added(context);
  require_that(std::isfinite(config.beta) && config.beta > 0, "dpo.beta", config.beta, "finite, and above 0");
  const train::Config& training = config.training;
  const Policy policy{training, options};
  const RunOptions reporting = with_job_metrics(options);
  Trainer trainer{context, training.optimizer, training.run, reporting};
  trainer.notify(policy.describe_format());
  const auto read = [&](std::string_view key, const std::vector<std::string>& entries) {
    PairReader reader{policy, training.data};
    rlhf::for_each_preference(context, data_files(training, key, entries), training.data.locality,
                              training.data.columns, [&](const rlhf::Preference& row) { reader.add(row); });
    return reader.finish(key, trainer);
  };
  Dpo algorithm{config, policy, trainer, read("data.train", training.data.train),
                read("data.validation", training.data.validation)};
  return trainer.run(algorithm);
}

void add_to(Registry& code) { rlhf::add_update_call<PairBatch>(code, "troupe.dpo.update"); }

}  // namespace troupe::train::dpo
