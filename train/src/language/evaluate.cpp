#include <troupe/train/model_tools.hpp>

#include "backend.hpp"
#include "config/config_rules.hpp"
#include "data/corpus.hpp"
#include "files/paths.hpp"
#include "language/corpus_steps.hpp"
#include "registration.hpp"
#include "trainer/memory_check.hpp"

#include <fmt/core.h>

#include <cmath>

namespace troupe::train {
namespace {

constexpr std::string_view data_key = "data.train: ";

using Notify = std::function<void(const std::string&)>;

/// The files are the command's arguments, so a message about one names no config key.
template <class Action>
auto without_key(const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    const std::string_view message = error.what();
    if (!message.starts_with(data_key)) throw;
    Error{error.code(), std::string{message.substr(data_key.size())}}.raise();
  }
}

RankCorpus read_for_evaluation(const Context& context, DataConfig data, ModelFiles& files, const Gang& gang,
                               const Notify& notify) {
  const std::size_t length = data.sequence_length.value_or(files.shape.context);
  for (std::string& file : data.train) file = full_path(file);
  const RunFolder no_run{""};
  if (const Corpus rows{context, data, files, no_run, notify}; rows.has_conversations()) {
    RankCorpus corpus{.validation = rows.read_train(gang.nodes()), .order = {length}};
    if (const auto notice = truncation_notice(corpus.validation.examples.counts, length)) notify(*notice);
    return corpus;
  }
  // A text that is shorter than a sequence is one sequence.
  data.sequence_length = 1;
  RankCorpus corpus{.validation = Corpus{context, data, files, no_run, notify}.read_train(gang.nodes())};
  const std::uint64_t targets = corpus.validation.tokens() - 1;
  corpus.order.length = std::min<std::uint64_t>(length, targets);
  if (const std::uint64_t rest = targets % corpus.order.length; rest != 0) {
    notify(fmt::format("The last {} of {} tokens do not fill a sequence of {}, and are left out", rest,
                       targets + 1, corpus.order.length));
  }
  return corpus;
}

}  // namespace

Evaluation evaluate(const Context& context, const std::string& model, const EvaluationOptions& options) {
  require_added(context);
  const Notify notify = [&](const std::string& sentence) {
    if (options.on_notice)
      options.on_notice(sentence.substr(sentence.starts_with(data_key) ? data_key.size() : 0));
  };
  if (!options.data.validation.empty())
    throw InvalidArgument{"data.validation has no meaning in an evaluation"};
  const RunConfig run{.steps = 1,
                      .batch = options.workers * options.micro_batch,
                      .micro_batch = options.micro_batch,
                      .workers = options.workers,
                      .precision = options.precision,
                      .output = "."};
  const ModelSource source = ModelSource::locate(model, options.hub);
  ModelFiles files = source.files();
  if (files.scores)
    throw InvalidArgument{model +
                          " is a reward model or classifier, which scores text and predicts no tokens"};
  check_config({.data = options.data, .run = run}, files.shape);
  static_cast<void>(source.weights());  // So that a bad file is reported before any rank starts.

  const BackendChoice backend = choose_backend(options.device, options.workers, context.nodes());
  if (!backend.notice.empty()) notify(backend.notice);
  Gang gang{context, {.workers = options.workers, .device = backend.device}};
  const RankCorpus corpus =
      without_key([&] { return read_for_evaluation(context, options.data, files, gang, notify); });
  const ModelPlan plan{.texts = files.texts,
                       .source = source,
                       .run = run,
                       .on_gpu = backend.device == DeviceChoice::Cuda,
                       .longest = corpus.longest(),
                       .packed_length = options.data.packing ? corpus.order.length : 0};
  require_memory(std::array{plan}, context);
  const ModelGroup group{gang, plan, 0};
  give_corpus(group, corpus);
  const Metrics result = validate_on_corpus(group);
  const double loss = result.at("loss");
  if (!std::isfinite(loss))
    throw InvalidData{"the loss is not finite, so the model's weights are damaged or its training diverged"};
  return {loss, std::exp(loss), static_cast<std::uint64_t>(result.at("targets")),
          static_cast<std::uint64_t>(result.at("sequences"))};
}

}  // namespace troupe::train
