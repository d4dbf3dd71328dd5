#pragma once

// What runs in workers, apart from exchanges.

#include <troupe/datasets/functions.hpp>

#include "execution/plan.hpp"
#include "formats/fragment.hpp"

#include <chrono>

namespace troupe::datasets::detail {

/// The name that `add_function` or `add_class` has given. Throws Unregistered if there is none.
[[nodiscard]] std::string transform_name(const Context& context, const troupe::detail::CodeKey& key);

/// A chain's steps, bound to their arguments.
class BoundSteps {
 public:
  BoundSteps(Context& context, const std::vector<Step>& steps);
  [[nodiscard]] Batch operator()(Batch batch) const;

 private:
  std::vector<std::pair<Step, Transform>> steps_;
};

/// Runs a task's batches through its chain, and yields them.
class Emitter {
 public:
  Emitter(Context& context, Yield<TaskOutput>& yield, const Chain& chain);
  Emitter(const Emitter&) = delete;
  Emitter& operator=(const Emitter&) = delete;
  ~Emitter();

  void operator()(const Batch& input, BlockMetadata metadata = {});
  /// Yields batches of one schema as a single object of the store. They do not go through the chain.
  void store_together(const std::vector<Batch>& batches);

 private:
  Context& context_;
  Yield<TaskOutput>& yield_;
  const Chain& chain_;
  BoundSteps steps_;
  std::uint64_t blocks_ = 0;
  bool was_wide_ = false;
  std::chrono::steady_clock::time_point since_ = std::chrono::steady_clock::now();
};

void read_task(Context& context, Yield<TaskOutput>& yield, const Chain& chain, const FileFragment& fragment,
               const ReadOptions& options, const std::string& min_schema, bool warns);
void range_task(Context& context, Yield<TaskOutput>& yield, const Chain& chain, std::int64_t first,
                std::int64_t rows);
void map_task(Context& context, Yield<TaskOutput>& yield, const Chain& chain, const TaskOutput& input,
              const RowRange& range);
/// For a task that hardly computes, and must not wait for a CPU on a node whose CPUs are all held.
[[nodiscard]] inline CallOptions light_task_on(NodeId node) {
  return {.cpus = 0, .memory = 1U << 20U, .node = node};
}
/// Does nothing, but its argument has come to its node by then.
void fetch_task(const TaskOutput& input);
/// The first of the paths that this node cannot see.
std::optional<std::string> find_unseen_task(const std::vector<std::string>& paths);

/// One actor of a pool.
class Mapper {
 public:
  Mapper(Context& context, const std::vector<Step>& steps) : context_{context}, steps_{context, steps} {}
  void map(Yield<TaskOutput>& yield, const TaskOutput& input, const RowRange& range);

 private:
  Context& context_;
  BoundSteps steps_;
};

/// Throws NotFound, naming the node, if one that runs tasks cannot see one of the paths.
void require_visible(const Context& context, const std::vector<std::string>& paths);

/// Throws Unregistered unless `add_to` has been called.
void require_datasets_added(const Context& context);

}  // namespace troupe::datasets::detail
