// The operators that stream.

#include "execution/stages.hpp"

#include "execution/task_window.hpp"
#include "execution/tasks.hpp"
#include "formats/source.hpp"
#include "operators/column_steps.hpp"
#include "types.hpp"

namespace troupe::datasets::detail {
namespace {

constexpr int pool_restarts = 3;

/// A stage that runs no tasks.
class PassingStage final : public Stage {
 public:
  PassingStage(StageStats& stats, std::function<std::optional<BlockRef>()> next)
      : stats_{stats}, next_{std::move(next)} {}

  std::optional<BlockRef> next() override {
    std::optional<BlockRef> ref = next_();
    stats_.rows += ref ? ref->rows() : 0;
    stats_.bytes += ref ? ref->bytes : 0;
    return ref;
  }

 private:
  StageStats& stats_;
  std::function<std::optional<BlockRef>()> next_;
};

/// Starts a read's tasks, and sees to it that no block is narrower than the one before.
class ReadLauncher {
 public:
  ReadLauncher(Execution& execution, Plan& plan)
      : execution_{execution},
        plan_{plan},
        history_{execution.history_of(plan)},
        fragments_{plan.files, plan.read},
        handed_on_{plan.chain.sink && plan.chain.sink->first != BlockNumber{}} {
    if (plan.min_schema.empty()) plan.min_schema = pack_schema(first_schema(plan.files, plan.read, history_));
    for (; tasks_ < plan.chain.task; ++tasks_) fragments_.next();
  }

  std::optional<RunningTask> operator()(int stream_window) {
    std::optional<FileFragment> fragment = fragments_.next();
    if (!fragment) return std::nullopt;
    fragment->filters = plan_.filters;
    CallOptions options = execution_.call_options(false);
    options.stream_window = stream_window;
    Chain chain = plan_.chain;
    chain.task = tasks_++;
    const auto start = [this, options, chain, fragment = *fragment] {
      return execution_.context().call<read_task>(options, chain, fragment, plan_.read, plan_.min_schema,
                                                  !plan_.settled);
    };
    return RunningTask{.stream = start(),
                       .review = [this, start, min_schema = plan_.min_schema,
                                  file = fragment->path](const BlockMetadata& metadata) mutable {
                         for (const TypeNote& note : metadata.notes) history_.take_note(note, file);
                         const bool wide_enough =
                             take_in(metadata.schema_read, file) || min_schema == plan_.min_schema;
                         if (wide_enough) return std::optional<Stream<TaskOutput>>{};
                         min_schema = plan_.min_schema;
                         return std::optional{start()};
                       }};
  }

 private:
  /// Widens the minimum schema to a block's schema, and says whether the block is as wide as the result.
  bool take_in(const std::string& schema, const std::string& file) {
    const bool is_first = !std::exchange(handed_on_, true);
    if (schema == plan_.min_schema) return true;
    const Schema before = unpack_schema(plan_.min_schema);
    const Schema read = unpack_schema(schema);
    const Schema after = history_.widen_by(before, read, file);
    if (!before || !same_columns(after, before)) {
      plan_.min_schema = pack_schema(after);
      if (!is_first) execution_.note_widening();
    }
    return same_columns(after, read);
  }

  Execution& execution_;
  Plan& plan_;
  TypeHistory& history_;
  FragmentLister fragments_;
  std::uint64_t tasks_ = 0;
  bool handed_on_;
};

/// Arrow's builders and Parquet's footers take room for each column, which in a very wide table outweighs the
/// values.
std::uint64_t working_bytes_of_read(const Plan& read) {
  constexpr std::uint64_t bytes_per_column = 16U << 10U;
  const Schema schema = unpack_schema(read.min_schema);
  return read.read.block_bytes + (schema ? schema->num_fields() * bytes_per_column : 0);
}

TaskWindow::Launch range_launcher(Execution& execution, const Plan& plan) {
  return
      [&execution, &plan, chain = plan.chain](int /*stream_window*/) mutable -> std::optional<RunningTask> {
        const auto first = static_cast<std::int64_t>(chain.task) * plan.block_rows;
        const auto left = static_cast<std::int64_t>(plan.number) - first;
        if (left <= 0 && first > 0) return std::nullopt;
        RunningTask task{execution.context().call<range_task>(execution.call_options(false), chain, first,
                                                              std::min(left, plan.block_rows))};
        ++chain.task;
        return task;
      };
}

/// The input of a stage that has a task for each block, past the blocks of the tasks that it skips.
struct BlockInput {
  BlockInput(Execution& execution, Plan& plan) : stage{execution.open(plan.inputs[0])} {
    for (std::uint64_t task = plan.inputs[0].chain.task; task < plan.chain.task; ++task) next();
  }

  std::optional<BlockRef> next() {
    std::optional<BlockRef> ref = stage->next();
    if (ref) rows += ref->rows();
    return ref;
  }

  std::shared_ptr<Stage> stage;
  std::uint64_t rows = 0;
};

TaskWindow::Launch map_launcher(Execution& execution, Plan& plan) {
  return [&execution, &plan, input = BlockInput{execution, plan},
          task = plan.chain.task](int /*stream_window*/) mutable -> std::optional<RunningTask> {
    const std::uint64_t first_row = input.rows;
    const std::optional<BlockRef> ref = input.next();
    if (!ref) return std::nullopt;
    Chain chain = plan.chain;
    chain.task = task++;
    if (plan.kind == Operator::Sample) {
      chain.steps.insert(chain.steps.begin(),
                         built_in_step<rows_drawn>("sample", std::nullopt, plan.number, plan.share.first,
                                                   plan.share.second, first_row));
    }
    const CallOptions options = execution.call_options(ref->home.has_value());
    return RunningTask{execution.context().call<map_task>(options, chain, ref->output, ref->range), {*ref}};
  };
}

TaskWindow::Launch pool_launcher(Execution& execution, Plan& plan) {
  BlockInput input{execution, plan};
  const PoolOptions& pool = plan.pool;
  const ActorOptions options{.cpus = pool.cpus,
                             .gpus = pool.gpus,
                             .resources = pool.resources,
                             .spread = true,
                             .restarts = pool_restarts};
  std::vector<Actor<Mapper>> actors(pool.actors);
  for (auto& actor : actors) actor = execution.context().spawn<Mapper>(options, plan.chain.steps);
  return [input, actors, turn = std::size_t{0}](int /*stream_window*/) mutable -> std::optional<RunningTask> {
    const std::optional<BlockRef> ref = input.next();
    if (!ref) return std::nullopt;
    return RunningTask{actors[turn++ % actors.size()].call<&Mapper::map>({.retries = pool_restarts},
                                                                         ref->output, ref->range),
                       {*ref}};
  };
}

std::function<std::optional<BlockRef>()> limit_of(Execution& execution, Plan& plan) {
  return [input = std::shared_ptr{execution.open(plan.inputs[0])}, left = plan.number]() mutable {
    std::optional<BlockRef> ref = input ? input->next() : std::nullopt;
    if (!ref) return ref;
    ref = ref->slice(0, static_cast<std::int64_t>(std::min<std::uint64_t>(left, ref->rows())));
    left -= ref->rows();
    if (left == 0) input.reset();
    return ref;
  };
}

std::function<std::optional<BlockRef>()> union_of(Execution& execution, Plan& plan) {
  return [&execution, &plan, input = std::shared_ptr{execution.open(plan.inputs[0])}, opened = std::size_t{1},
          min_schema = Schema{}]() mutable {
    std::optional<BlockRef> ref = input->next();
    if (!ref && opened < plan.inputs.size()) {
      input = execution.open(plan.inputs[opened++]);
      ref = input->next();
    }
    if (!ref) return ref;
    const Schema own = unpack_schema(ref->schema);
    min_schema = opened > 1 ? execution.widen_blocks(min_schema, own) : widen(min_schema, own);
    if (const std::string packed = pack_schema(min_schema); packed != ref->schema)
      ref->schema = ref->range.widened = packed;
    return ref;
  };
}

}  // namespace

std::unique_ptr<Stage> open_stage(Execution& execution, Plan& plan) {
  // The input is opened before the stats are asked for, so that they are listed in the order of the flow.
  const auto tasks = [&](TaskWindow::Launch launch, const TaskWindow::Sizes& sizes) {
    return std::make_unique<TaskWindow>(execution, execution.fresh_stats(plan), sizes, std::move(launch));
  };
  const auto passing = [&](std::function<std::optional<BlockRef>()> next) {
    return std::make_unique<PassingStage>(execution.fresh_stats(plan), std::move(next));
  };
  const std::size_t most_tasks = 2 * execution.cpus();
  switch (plan.kind) {
    case Operator::Read: {
      ReadLauncher launcher{execution, plan};
      return tasks(std::move(launcher), {most_tasks, plan.read.block_bytes, working_bytes_of_read(plan)});
    }
    case Operator::Range:
      return tasks(range_launcher(execution, plan),
                   {most_tasks, static_cast<std::uint64_t>(plan.block_rows) * 8});
    case Operator::Map:
    case Operator::Sample:
      return tasks(map_launcher(execution, plan), {most_tasks});
    case Operator::Pool:
      return tasks(pool_launcher(execution, plan), {2 * static_cast<std::size_t>(plan.pool.actors)});
    case Operator::Blocks:
      return passing([&plan, index = std::size_t{0}]() mutable {
        return index < plan.refs.size() ? std::optional{plan.refs[index++]} : std::nullopt;
      });
    case Operator::Limit:
      return passing(limit_of(execution, plan));
    case Operator::Union:
      return passing(union_of(execution, plan));
    case Operator::Join:
      return open_join(execution, plan);
    default:
      return open_exchange(execution, plan);
  }
}

}  // namespace troupe::datasets::detail
