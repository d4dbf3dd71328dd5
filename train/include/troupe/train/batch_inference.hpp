#pragma once

// Completions for the rows of a dataset. A row has the column `prompt` or `messages`.

#include <troupe/datasets/dataset.hpp>
#include <troupe/train/engine_pool.hpp>

#include <functional>
#include <string>

namespace troupe::train {

struct CompletionOptions {
  GenerationRequest settings;  ///< For every row, but for its prompt.
  bool chat = false;           ///< Takes the text of `prompt` as a user's message, as `messages` always are.
  std::string column = "completion";  ///< The new one. It is null in a row that cannot be completed.
  EnginePoolOptions pool;
};

/// A dataset operator: the same rows with one more column. It runs `pool.replicas` engines on the dataset's
/// actors, and warns of each row that cannot be completed. A row's seed depends on `settings.seed`, on its
/// place in its batch and on that batch's prompts. Needs `train::add_to`.
[[nodiscard]] datasets::Dataset with_completions(const datasets::Dataset& rows, const InferenceModel& model,
                                                 const CompletionOptions& options = {});

struct FileProgress {
  std::uint64_t rows = 0;      ///< In the input.
  std::uint64_t finished = 0;  ///< By this run or an earlier one.
  std::uint64_t skipped = 0;   ///< Of those: they could not be completed.
  std::uint64_t tokens = 0;    ///< That this run has generated.
};

/// The callbacks are optional, and run on the thread that calls `complete_file`.
struct FileCompletionOptions {
  CompletionOptions completion;  ///< Row i, from 0, draws from `settings.seed` plus i.
  bool resume = false;           ///< Goes on from what an earlier run left, if there is anything.
  std::function<void(const FileProgress&)> on_progress;  ///< Called several times a second.
  std::function<void(const std::string&)> on_notice;
  std::function<bool()> stop_requested;  ///< Once it returns true, the run saves and throws Cancelled.
  bool verbatim = false;                 ///< As in datasets::WriteOptions.
  datasets::ReadOptions read;            ///< For the input.
};

/// Writes the rows of `input` with their completions to `output`, in order. Both may have any format of
/// datasets. Until `output` is complete, the work so far is in the folder `output` + ".progress".
///
/// BATCH-1 (each row once): however often a run is killed and resumed, the output has every row once and in
/// order. Its texts are those of an unbroken run, as far as INFER-1 promises.
FileProgress complete_file(const Context& context, const InferenceModel& model, const std::string& input,
                           const std::string& output, const FileCompletionOptions& options = {});

}  // namespace troupe::train
