#include "language/corpus_steps.hpp"

#include "language/pass_reader.hpp"
#include "registration.hpp"
#include "trainer/rank_model.hpp"

#include <fmt/core.h>

namespace troupe::train {
namespace {

struct CorpusReaders {
  CorpusReaders(const RankCorpus& corpus, const RankModel& model)
      : train{corpus.train, corpus.order, model.plan().partition(), model.data_rank()},
        validation{corpus.validation,
                   {.length = corpus.order.length, .shuffle = false},
                   model.plan().partition(),
                   model.data_rank()} {}

  PassReader train;
  PassReader validation;
};

void keep_corpus_on_rank(Member& member, const RankCorpus& corpus) {
  member.keep<CorpusReaders>(corpus, member.kept<RankModel>());
}

// These two report their results, which takes one round trip fewer than returning them.

void train_on_rank(Member& member, const TrainingStep& step) {
  auto& model = member.kept<RankModel>();
  const RankBatch& batch = member.kept<CorpusReaders>().train.read({step.position, model.plan().run.batch});
  const StepResult result =
      model.engine().train(batch.passes, {step.number, step.learning_rate, batch.targets});
  member.report({{"loss", result.loss},
                 {"grad_norm", result.gradient_norm},
                 {"tokens", static_cast<double>(batch.tokens)},
                 {"targets", static_cast<double>(batch.targets)}});
}

void validate_on_rank(Member& member, const std::size_t& batch_size) {
  PassReader& reader = member.kept<CorpusReaders>().validation;
  const std::uint64_t count = reader.sequences();
  double sum = 0;
  double targets = 0;
  for (std::uint64_t first = 0; first < count; first += batch_size) {
    const RankBatch& batch = reader.read({first, std::min<std::uint64_t>(batch_size, count - first)});
    sum += member.kept<RankModel>().engine().summed_loss(batch.passes);
    targets += static_cast<double>(batch.targets);
  }
  member.report({{"loss", sum / targets}, {"targets", targets}, {"sequences", static_cast<double>(count)}});
}

template <auto Function>
Metrics report_of(const ModelGroup& model, const detail::GangArgument<Function>& argument) {
  Metrics reported;
  model.gang().run<Function>(argument, [&](const Metrics& metrics) { reported = metrics; });
  return reported;
}

}  // namespace

std::size_t RankCorpus::longest() const {
  if (!train.are_examples() && !validation.are_examples()) return order.length;
  return std::max(train.examples.counts.longest, validation.examples.counts.longest);
}

void give_corpus(const ModelGroup& model, const RankCorpus& corpus) {
  model.gang().run<keep_corpus_on_rank>(corpus);
}

Metrics train_on_corpus(const ModelGroup& model, const TrainingStep& step) {
  return report_of<train_on_rank>(model, step);
}

Metrics validate_on_corpus(const ModelGroup& model) {
  return report_of<validate_on_rank>(model, model.plan().run.batch);
}

std::optional<std::string> truncation_notice(const ExampleCounts& counts, std::size_t sequence_length) {
  if (counts.truncated == 0) return std::nullopt;
  return fmt::format(
      "{} of {} rows are truncated to the data.sequence_length of {}{}", counts.truncated,
      counts.rows + counts.dropped, sequence_length,
      counts.dropped == 0
          ? ""
          : fmt::format(", and {} of those lose all their answer and are left out", counts.dropped));
}

void add_corpus_steps(Registry& code) {
  add_gang_function<keep_corpus_on_rank>(code, "troupe.train.keep_corpus");
  add_gang_function<train_on_rank>(code, "troupe.train.step");
  add_gang_function<validate_on_rank>(code, "troupe.train.validate");
}

}  // namespace troupe::train
