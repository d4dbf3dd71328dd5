#include "output/parts_write.hpp"

#include "storage/file_system.hpp"
#include "types.hpp"

#include <fmt/core.h>

#include <random>

namespace troupe::datasets::detail {
namespace {

std::string random_tag() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

std::string fingerprint_of(std::string_view bytes) {
  return fmt::format("{:016x}", std::hash<std::string_view>{}(bytes));
}

void for_each_plan(Plan& plan, const std::function<void(Plan&)>& visit) {
  for (Plan& input : plan.inputs) for_each_plan(input, visit);
  visit(plan);
}

/// A map has a task for each block of its input, so the work for skipped blocks is skipped upstream too.
void start_at_task(Plan& plan, std::uint64_t task) {
  plan.chain.task = task;
  if (plan.is_one_to_one() && plan.inputs[0].is_one_to_one()) start_at_task(plan.inputs[0], task);
}

class PartsWrite {
 public:
  PartsWrite(Execution& execution, const Staging& staging, WriteProgress progress)
      : execution_{execution},
        staging_{staging},
        sink_{execution.plan().chain.sink.value()},
        progress_{std::move(progress)} {}

  WriteProgress run() {
    if (sink_.options.resume && staging_.has_progress()) meet_earlier_run();
    Schema schema = unpack_schema(progress_.schema);
    while (!attempt(schema)) {
      progress_ = {progress_.input, progress_.plan, random_tag()};
      progress_.schema = pack_schema(schema);
      note_min_schemas();
    }
    return progress_;
  }

 private:
  void meet_earlier_run() {
    WriteProgress saved = load_progress(staging_.progress_file());
    if (saved.rows == 0) return;
    require_same_write(progress_, saved.input, saved.plan, staging_.folder());
    if (staging_.parts(saved.tag).size() < saved.files) {
      execution_.warn("some finished parts of the earlier write are gone, so it starts afresh");
      return;
    }
    if (!restore_min_schemas(saved.floors)) return;
    progress_ = std::move(saved);
    execution_.warn(
        fmt::format("going on after the {} rows that an earlier run has written", progress_.rows));
  }

  /// False if the plan has been settled since, and knows of wider types than the parts were written with.
  bool restore_min_schemas(const std::vector<std::string>& min_schemas) {
    std::vector<Plan*> reads;
    for_each_plan(execution_.plan(), [&](Plan& plan) {
      if (plan.kind == Operator::Read) reads.push_back(&plan);
    });
    const auto still_holds = [](const Plan* read, const std::string& min_schema) {
      const Schema saved = unpack_schema(min_schema);
      return !saved || same_columns(widen(saved, unpack_schema(read->min_schema)), saved);
    };
    if (!std::ranges::equal(reads, min_schemas, still_holds)) return false;
    for (std::size_t i = 0; i < reads.size(); ++i) {
      if (!min_schemas[i].empty()) reads[i]->min_schema = min_schemas[i];
    }
    return true;
  }

  bool attempt(Schema& schema) {
    sink_.folder = staging_.parts_folder(progress_.tag);
    sink_.tag = progress_.tag;
    sink_.min_schema = progress_.schema;
    sink_.first = {progress_.next_task, progress_.next_block};
    start_at_task(execution_.plan(), progress_.next_task);
    save();
    staging_.keep_only(progress_.tag);
    try {
      const bool held =
          run_in_one_schema(execution_, schema, [&](const Segment& segment) { note(segment.ref); });
      if (held && sink_.options.resume) save();
      return held;
    } catch (const Error& error) {
      if (sink_.options.resume && error.code() != ErrorCode::Io && error.code() != ErrorCode::DiskFull)
        save();
      throw;
    }
  }

  void note(const BlockRef& ref) {
    if (ref.number < BlockNumber{progress_.next_task, progress_.next_block}) return;
    progress_.next_task = ref.number.task;
    progress_.next_block = ref.number.block + 1;
    progress_.rows += ref.rows();
    progress_.files += ref.files;
    progress_.schema = ref.schema;
    note_min_schemas();
    if (Clock::now() >= next_save_) save();
  }

  void note_min_schemas() {
    progress_.floors.clear();
    for_each_plan(execution_.plan(), [&](const Plan& plan) {
      if (plan.kind == Operator::Read) progress_.floors.push_back(plan.min_schema);
    });
  }

  /// It takes at most a twentieth of the time.
  void save() {
    const Clock::time_point start = Clock::now();
    save_progress(staging_.progress_file(), progress_);
    if (progress_.rows > 0) next_save_ = start + 20 * (Clock::now() - start);
  }

  using Clock = std::chrono::steady_clock;

  Execution& execution_;
  const Staging& staging_;
  Sink& sink_;
  WriteProgress progress_;
  Clock::time_point next_save_;
};

}  // namespace

bool run_in_one_schema(Execution& execution, Schema& schema,
                       const std::function<void(const Segment&)>& take) {
  execution.rewind();
  const std::uint64_t widenings = execution.widenings();
  bool held = true;
  while (const std::optional<Segment> segment = execution.next()) {
    const Schema own = unpack_schema(segment->ref.schema);
    const Schema wider =
        widenings == execution.widenings() ? execution.widen_blocks(schema, own) : widen(schema, own);
    const bool was_written_narrow = execution.plan().chain.sink && !same_columns(wider, own);
    held = held && !was_written_narrow && (!schema || same_columns(wider, schema)) &&
           widenings == execution.widenings();
    schema = wider;
    if (held) take(*segment);
  }
  return held && widenings == execution.widenings();
}

WriteProgress new_progress(const Plan& plan, const WriteOptions& options) {
  Plan bare = plan;
  std::string input;
  for_each_plan(bare, [&](Plan& stage) {
    for (const std::string& file : std::exchange(stage.files, {}))
      input += fmt::format("{}: {}\n", file, stamp_of_file(file));
    // Rows in memory are worth reading only for a write that is meant to be resumed.
    for (const BlockRef& ref : std::exchange(stage.refs, {}))
      input += options.resume ? fingerprint_of(to_json_lines(ref.load())) : random_tag();
    stage.pool = {};
    stage.min_schema.clear();
    stage.settled = false;
  });
  msgpack::sbuffer packed;
  msgpack::pack(packed, std::tie(bare, options.format, options.verbatim, options.partition_by));
  return {fingerprint_of(input), fingerprint_of({packed.data(), packed.size()}), random_tag()};
}

void require_same_write(const WriteProgress& now, const std::string& input, const std::string& plan,
                        const std::string& scraps) {
  if (now.input == input && now.plan == plan) return;
  throw InvalidArgument{fmt::format(
      "cannot resume: {} since the earlier run. To start afresh, remove {}",
      now.input != input ? "the input has changed" : "the operators or options have changed", scraps)};
}

WriteProgress write_parts(Execution& execution, const Staging& staging, WriteProgress progress) {
  return PartsWrite{execution, staging, std::move(progress)}.run();
}

}  // namespace troupe::datasets::detail
