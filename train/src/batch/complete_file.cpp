#include <troupe/datasets/files.hpp>
#include <troupe/train/batch_inference.hpp>

#include "batch/progress_folder.hpp"
#include "batch/prompt_rows.hpp"
#include "files/fingerprints.hpp"
#include "inference/engine_plan.hpp"

#include <arrow/table.h>
#include <fmt/core.h>

#include <chrono>

namespace troupe::train {
namespace {

namespace fs = std::filesystem;

/// A part of the format of the progress folder.
constexpr std::int64_t rows_in_part = 1024;
constexpr std::size_t most_named_rows = 100;
constexpr std::chrono::seconds journal_interval{1};

/// All that settles the output. A message names the key that differs.
Json describe_run(const InferenceModel& model, const std::string& input, const datasets::ReadOptions& reading,
                  const CompletionOptions& options) {
  msgpack::sbuffer packed;
  msgpack::pack(packed, reading);
  const detail::InferenceFiles& files = model.files();
  const GenerationRequest& settings = options.settings;
  Json adapters;
  for (const auto& [name, folder] : files.adapters)
    adapters[name] = fingerprint_of_files(datasets::list_files({folder}));
  return {
      {"the input", fingerprint_of_files(datasets::list_files({input}))},
      {"how the input is read", fingerprint_of_texts({{"", {packed.data(), packed.size()}}})},
      {"the model",
       {fingerprint_of_weights(files.source, files.files.shape), fingerprint_of_texts(files.files.texts)}},
      {"the adapter", {settings.adapter, adapters}},
      {"the precision", static_cast<int>(options.pool.engine.precision)},
      {"the chat format", {options.chat, files.chat ? name_of(files.chat->style().format) : ""}},
      {"the system prompt", files.chat ? files.chat->style().system_prompt : ""},
      {"the column's name", options.column},
      {"the limit on new tokens", {settings.max_tokens, settings.past_context}},
      {"the temperature", settings.temperature},
      {"top-k", settings.top_k},
      {"top-p", settings.top_p},
      {"the seed", settings.seed},
      {"what ends a text", {settings.stop, settings.stop_tokens, settings.ignore_end_tokens}}};
}

/// Takes the parts of the input through a pool, and leaves each in the progress folder.
class FileRun {
 public:
  FileRun(const Context& context, const InferenceModel& model, const std::string& input,
          const FileCompletionOptions& options, const ProgressFolder& folder)
      : context_{context},
        model_{model},
        input_{input},
        options_{options},
        folder_{folder},
        pool_{context, model, unbounded(options.completion.pool)},
        stream_{pool_.open_stream()} {
    // A few requests wait for each place, so that no engine runs short between two of this thread's turns.
    const EnginePoolOptions& pool = options.completion.pool;
    most_in_flight_ = 2 * (pool_.status().capacity - unbounded(pool).most_waiting);
  }

  /// Returns the files of the parts.
  std::vector<std::string> run(const datasets::Dataset& rows, FileProgress& progress) {
    datasets::BatchReader reader = rows.batches({.batch_size = rows_in_part});
    std::vector<std::string> files;
    for (bool more = true; more || !open_.empty();) {
      while (more && stream_.unfinished() + unsent_.size() < most_in_flight_ &&
             open_.size() < most_open_parts) {
        const datasets::Batch batch = reader.next();
        more = batch != nullptr;
        if (!more) break;
        open_part(files.size(), batch, progress);
        files.push_back(folder_.finished_part(files.size()));
      }
      send();
      if (stream_.unfinished() != 0) receive(progress);
      save(progress);
    }
    return files;
  }

 private:
  static constexpr std::size_t most_open_parts = 256;

  struct Part {
    datasets::Batch rows;
    std::map<std::size_t, RowProgress> so_far;   ///< A row that is skipped has no entry.
    std::map<std::size_t, RowProgress> unsaved;  ///< What the journal lacks.
    std::size_t unfinished = 0;
  };
  struct RowPlace {
    std::size_t part = 0;
    std::size_t row = 0;
  };

  static EnginePoolOptions unbounded(EnginePoolOptions pool) {
    pool.most_waiting = most_replicas * most_running_requests;
    return pool;
  }

  void tell(const std::string& sentence) const {
    if (options_.on_notice) options_.on_notice(sentence);
  }

  void skip(RowPlace place, const std::string& fault, FileProgress& progress) {
    open_.at(place.part).so_far.erase(place.row);
    ++progress.finished;
    ++progress.skipped;
    if (++named_rows_ == most_named_rows + 1) tell("More rows are skipped; they are counted, but not named");
    if (named_rows_ > most_named_rows) return;
    tell(fmt::format("{}, row {} is skipped: {}", input_, place.part * rows_in_part + place.row + 1, fault));
  }

  void open_part(std::size_t number, const datasets::Batch& rows, FileProgress& progress) {
    const auto count = static_cast<std::size_t>(rows->num_rows());
    const CompletionOptions& completion = options_.completion;
    if (const fs::path file = folder_.finished_part(number); exists(file)) {
      const auto texts =
          datasets::Dataset::read(context_, {file}, {.columns = {completion.column}}).to_table();
      progress.finished += count;
      progress.skipped += static_cast<std::uint64_t>(texts->column(0)->null_count());
      return;
    }
    Part& part = open_[number] = {rows, folder_.read_journal(number, count)};
    PromptRows prompts{model_, completion.chat, rows};
    for (std::size_t row = 0; row < count; ++row) {
      if (part.so_far[row].finished) {
        ++progress.finished;
        continue;
      }
      GenerationRequest settings = completion.settings;
      settings.seed += number * rows_in_part + row;
      settings.resumed = part.so_far[row].tokens;
      try {
        unsent_.emplace_back(RowPlace{number, row}, prompts.request_for(row, std::move(settings)));
        ++part.unfinished;
      } catch (const Error& error) {
        if (error.code() != ErrorCode::InvalidData && error.code() != ErrorCode::InvalidArgument) throw;
        skip({number, row}, error.what(), progress);
      }
    }
    for (const std::string& warning : prompts.warnings()) {
      if (warned_.insert(warning).second) tell(warning);
    }
  }

  void send() {
    while (!unsent_.empty() && stream_.unfinished() < most_in_flight_) {
      auto& [place, request] = unsent_.front();
      const RequestId id = stream_.submit({std::move(request)});
      places_[id] = place;
      unsent_.pop_front();
    }
  }

  void receive(FileProgress& progress) {
    for (const auto& [id, added] : stream_.next(std::chrono::milliseconds{100})) {
      const RowPlace place = places_.at(id);
      Part& part = open_.at(place.part);
      if (added.finish == FinishReason::Failed) {
        if (!added.request_at_fault) added.throw_if_failed();
        skip(place, added.error, progress);
      } else {
        const RowProgress more{added.token_ids(), added.text, added.finish.has_value()};
        part.so_far[place.row].append(more);
        part.unsaved[place.row].append(more);
        progress.tokens += more.tokens.size();
        if (more.finished) ++progress.finished;
      }
      if (!added.finish) continue;
      --part.unfinished;
      places_.erase(id);
    }
  }

  void save(const FileProgress& progress) {
    const bool stopping = options_.stop_requested && options_.stop_requested();
    const auto now = std::chrono::steady_clock::now();
    if (stopping || now - journaled_ >= journal_interval) {
      journaled_ = now;
      for (auto& [number, part] : open_) folder_.add_to_journal(number, std::exchange(part.unsaved, {}));
    }
    if (stopping) {
      throw Cancelled{
          fmt::format("Stopped after {} of {} rows; go on with --resume", progress.finished, progress.rows)};
    }
    std::erase_if(open_, [this](const auto& entry) {
      if (entry.second.unfinished == 0) write_part(entry.first, entry.second);
      return entry.second.unfinished == 0;
    });
    if (options_.on_progress) options_.on_progress(progress);
  }

  void write_part(std::size_t number, const Part& part) const {
    std::vector<TextField> texts(static_cast<std::size_t>(part.rows->num_rows()));
    for (const auto& [row, generated] : part.so_far) texts.at(row) = generated.text;
    const datasets::Batch rows = with_text_column(part.rows, options_.completion.column, texts);
    datasets::Dataset::from_table(context_, *arrow::Table::Make(rows->schema(), rows->columns()))
        .write(folder_.finished_part(number));
    folder_.remove_journal(number);
  }

  const Context& context_;
  const InferenceModel& model_;
  const std::string& input_;
  const FileCompletionOptions& options_;
  const ProgressFolder& folder_;
  EnginePool pool_;
  RequestStream stream_;
  std::size_t most_in_flight_ = 0;
  std::map<std::size_t, Part> open_;
  std::deque<std::pair<RowPlace, GenerationRequest>> unsent_;
  std::map<RequestId, RowPlace> places_;
  std::chrono::steady_clock::time_point journaled_ = std::chrono::steady_clock::now();
  std::size_t named_rows_ = 0;
  std::set<std::string> warned_;
};

/// For an output that exists. An earlier run may have been killed just after it wrote that.
void require_finished_output(const Context& context, const fs::path& output,
                             const FileCompletionOptions& options, std::uint64_t rows) {
  const AlreadyExists taken{output.string() + " already exists; remove it, or choose another output"};
  if (!options.resume) throw AlreadyExists{taken};
  try {
    const datasets::ReadOptions only_completions{.columns = {options.completion.column}};
    if (datasets::Dataset::read(context, {output}, only_completions).count() == rows) return;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::Disconnected) throw;
  }
  throw AlreadyExists{taken};
}

/// run.json goes last, since it tells that the rest is Troupe's.
void remove_progress_files(const fs::path& folder) {
  if (!exists(folder / "run.json")) return;
  for (const fs::directory_entry& entry : std::vector(fs::directory_iterator{folder}, {})) {
    if (entry.path().filename() != "run.json") remove_all(entry.path());
  }
  remove_all(folder);
}

void require_format_for_rows(const fs::path& output) {
  const std::optional<datasets::Format> format = datasets::format_of(output.string());
  if (format == datasets::Format::Text || format == datasets::Format::Tokens ||
      (!format && output.has_extension())) {
    throw InvalidArgument{
        output.string() +
        " cannot hold rows; end its name in .jsonl, .parquet, .arrow, .csv or .tsv, or name a folder"};
  }
}

}  // namespace

FileProgress complete_file(const Context& context, const InferenceModel& model, const std::string& input,
                           const std::string& output, const FileCompletionOptions& options) {
  check_completion_options(model, options.completion);
  if (in_object_store(output)) {
    throw InvalidArgument{output +
                          ": the output cannot be in s3://, since its progress is appended to and "
                          "locked; write a local file, and copy that with `troupe data convert`"};
  }
  fs::path target = fs::absolute(output).lexically_normal();
  if (!target.has_filename()) target = target.parent_path();
  require_format_for_rows(target);
  const fs::path progress_path = target.string() + ".progress";

  const datasets::Dataset rows = read_prompt_files(context, {input}, options.read);
  FileProgress progress{.rows = rows.count()};
  if (const auto bad = rows.stats().skipped_rows(); bad != 0 && options.on_notice)
    options.on_notice(fmt::format("{}: {} bad row(s) are left out", input, bad));
  if (progress.rows == 0) throw InvalidData{input + " has no rows"};
  try {
    require_prompt_columns(rows.schema(), options.completion.column);
  } catch (const InvalidData& error) {
    throw InvalidData{input + ": " + error.what()};
  }
  if (exists(target)) {
    require_finished_output(context, target, options, progress.rows);
    remove_progress_files(progress_path);
    if (options.on_notice) {
      options.on_notice(target.string() +
                        " is already complete, so nothing is generated. If the input, the model or an option "
                        "has changed since, remove it and run this again");
    }
    progress.finished = progress.rows;
    return progress;
  }

  const ProgressFolder folder{progress_path, describe_run(model, input, options.read, options.completion),
                              options.resume};
  if (std::ranges::any_of(datasets::list_files({input}), [&](const fs::path& file) {
        return !in_object_store(file) && equivalent(file, progress_path / "run.json");
      })) {
    remove_progress_files(progress_path);
    throw InvalidArgument{
        fmt::format("the output, {}, would become a part of the input, {}; put it elsewhere", output, input)};
  }
  const std::vector<std::string> parts = FileRun{context, model, input, options, folder}.run(rows, progress);
  if (progress.skipped == progress.rows) {
    remove_progress_files(progress_path);
    throw InvalidData{input + " has no row that can be completed"};
  }
  // A write that is killed leaves its scraps in the progress folder, and not beside the output.
  const fs::path written = progress_path / "output" / target.filename();
  remove_all(written.parent_path());
  make_folder(written.parent_path());
  datasets::Dataset::read(context, parts).write(written, {.verbatim = options.verbatim});
  if (exists(target)) {
    throw AlreadyExists{target.string() +
                        " has appeared during the run; move it away, and go on with --resume"};
  }
  rename_durably(written, target);
  remove_progress_files(progress_path);
  return progress;
}

}  // namespace troupe::train
