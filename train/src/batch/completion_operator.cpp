#include <troupe/train/batch_inference.hpp>

#include "batch/prompt_rows.hpp"
#include "inference/engine_plan.hpp"
#include "inference/local_engine.hpp"
#include "registration.hpp"

#include <arrow/record_batch.h>
#include <fmt/core.h>
#include <boost/container_hash/hash.hpp>

namespace troupe::train {
namespace {

struct CompleterPlan {
  EnginePlan engine;
  std::string model;  ///< Its folder.
  int chat_format = -1;
  std::optional<std::string> system_prompt;
  GenerationRequest settings;
  bool chat = false;
  std::string column;

  [[nodiscard]] InferenceModel find_model() const {
    return InferenceModel{
        model,
        {engine.adapters,
         chat_format < 0 ? std::nullopt : std::optional{static_cast<ChatFormat>(chat_format)},
         system_prompt}};
  }

  MSGPACK_DEFINE(engine, model, chat_format, system_prompt, settings, chat, column)
};

/// One actor of the operator.
class Completer {
 public:
  Completer(Context& context, CompleterPlan plan)
      : context_{context},
        plan_{std::move(plan)},
        model_{plan_.find_model()},
        engine_{plan_.engine, model_.files().rules} {}

  datasets::Batch operator()(const datasets::Batch& rows) {
    require_prompt_columns(rows->schema(), plan_.column);
    std::vector<TextField> texts(static_cast<std::size_t>(rows->num_rows()));
    std::map<RequestId, std::size_t> row_of = submit(rows);
    while (!engine_.batcher().idle()) {
      for (const auto& [id, added] : engine_.batcher().step()) {
        TextField& text = texts[row_of.at(id)];
        text = text.value_or("") + added.text;
        if (added.finish != FinishReason::Failed) continue;
        engine_.batcher().clear();
        added.throw_if_failed();
      }
    }
    return with_text_column(rows, plan_.column, texts);
  }

 private:
  /// Returns the row of each request.
  std::map<RequestId, std::size_t> submit(const datasets::Batch& rows) {
    GenerationRequest settings = plan_.settings;
    // An operator is not told where its batch stands, and must give the same rows if it runs again.
    std::size_t seed = settings.seed;
    for (const char* column : {"prompt", "messages"}) {
      for (const TextField& field : column_text_or_nulls(rows, column))
        boost::hash_combine(seed, field.value_or(""));
    }
    PromptRows prompts{model_, plan_.chat, rows};
    std::map<RequestId, std::size_t> row_of;
    for (std::size_t row = 0; row < static_cast<std::size_t>(rows->num_rows()); ++row) {
      settings.seed = seed + row;
      try {
        row_of[engine_.batcher().submit(prompts.request_for(row, settings))] = row;
      } catch (const Error& error) {
        if (error.code() != ErrorCode::InvalidData && error.code() != ErrorCode::InvalidArgument) throw;
        context_.warn(fmt::format("The row {:.120} gets no completion: {}",
                                  datasets::to_json_lines(rows->Slice(static_cast<std::int64_t>(row), 1)),
                                  error.what()));
      }
    }
    for (const std::string& warning : prompts.warnings()) {
      if (warned_.insert(warning).second) context_.warn(warning);
    }
    return row_of;
  }

  Context& context_;
  CompleterPlan plan_;
  InferenceModel model_;
  detail::LocalEngine engine_;
  std::set<std::string> warned_;
};

}  // namespace

datasets::Dataset with_completions(const datasets::Dataset& rows, const InferenceModel& model,
                                   const CompletionOptions& options) {
  check_completion_options(model, options);
  const EnginePoolOptions& pool = options.pool;
  if (pool.engine.device == DeviceChoice::Auto)
    throw InvalidArgument{"the completions' `device` is Auto; an operator needs Cpu or Cuda"};
  const detail::InferenceFiles& files = model.files();
  CompleterPlan plan{
      .engine = EnginePlan::of(model, pool.engine, pool.engine.device),
      .model = files.source.adapter.empty() ? files.source.folder : files.source.adapter,
      .chat_format = files.options.chat_format ? static_cast<int>(*files.options.chat_format) : -1,
      .system_prompt = files.options.system_prompt,
      .settings = options.settings,
      .chat = options.chat,
      .column = options.column};
  plan.engine.engines_on_machine = pool.replicas;
  // A batch ends with its longest rows alone, so it holds many times what runs at once.
  const auto batch_size = static_cast<std::int64_t>(16 * plan.engine.bounds.sequences);
  return rows.map_batches<Completer>({.actors = static_cast<int>(pool.replicas),
                                      .gpus = plan.engine.on_gpu ? 1.0 : 0.0,
                                      .batch_size = batch_size},
                                     plan);
}

void add_completion_operator(Registry& code) {
  datasets::add_class<Completer, CompleterPlan>(code, "troupe.complete");
}

}  // namespace troupe::train
