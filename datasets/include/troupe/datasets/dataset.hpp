#pragma once

#include <troupe/datasets/batch_reader.hpp>
#include <troupe/datasets/functions.hpp>
#include <troupe/datasets/options.hpp>
#include <troupe/datasets/stats.hpp>

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace troupe::datasets {

namespace detail {
struct Plan;
class SharedStats;
}  // namespace detail

/// A recipe for rows. Operators return a new dataset and run nothing; the last group of methods runs it,
/// afresh each time. Callable from any thread. Bad options are refused by the call that receives them.
///
/// ORDER-3 (one order): the rows and their order depend on the input, the operators and the epoch, never
/// on the cluster, the budget or locality.
class Dataset {
 public:
  /// Files, folders and globs, joined in sorted order.
  [[nodiscard]] static Dataset read(const Context& context, const std::vector<std::string>& paths,
                                    const ReadOptions& options = {});
  /// A column `id` of 0 to `rows` - 1.
  [[nodiscard]] static Dataset range(const Context& context, std::int64_t rows,
                                     std::int64_t block_rows = 1 << 20);
  /// Copies the table into this node's object store.
  [[nodiscard]] static Dataset from_table(const Context& context, const arrow::Table& table);

  /// The options hold for the whole plan, and for the datasets made from this one. A budget or a locality
  /// setting that is left out stays as it was.
  [[nodiscard]] Dataset with(const ExecutionOptions& options) const;

  /// Runs a function from `add_function` on tasks.
  template <auto Function, class... Given>
    requires detail::is_map<Function>
  [[nodiscard]] Dataset map_batches(const MapOptions& options = {}, const Given&... arguments) const {
    return transform("map_batches", troupe::detail::code_key<Function>,
                     detail::pack_arguments(detail::ArgumentsOf<Function>{arguments...}), options);
  }
  /// Runs a class from `add_class` on a pool of actors, which lives as long as the run does.
  template <class Class, class... Given>
  [[nodiscard]] Dataset map_batches(const PoolOptions& options = {}, const Given&... arguments) const {
    return on_pool(troupe::detail::code_key<0, Class>, detail::pack_arguments(std::tie(arguments...)),
                   options);
  }
  /// Keeps the rows for which a function from `add_function`, or an expression, gives true.
  template <auto Function, class... Given>
    requires(!detail::is_map<Function>)
  [[nodiscard]] Dataset filter(const Given&... arguments) const {
    return transform("filter", troupe::detail::code_key<Function>,
                     detail::pack_arguments(detail::ArgumentsOf<Function>{arguments...}), {});
  }
  /// After `read`, an expression also skips the Parquet row groups and the partitions that it rules out.
  [[nodiscard]] Dataset filter(const arrow::compute::Expression& condition) const;
  /// Straight after `read`, the other columns are not read at all.
  [[nodiscard]] Dataset select(const std::vector<std::string>& columns) const;
  /// Adds a column, or replaces the one of that name.
  [[nodiscard]] Dataset with_column(const std::string& name, const arrow::compute::Expression& value) const;
  /// Renames columns. `new_names` maps each old name to its new name.
  [[nodiscard]] Dataset rename(const std::map<std::string, std::string>& new_names) const;
  /// Removes these columns. Runs nothing. An unknown column fails with InvalidArgument when the plan runs.
  [[nodiscard]] Dataset drop(const std::vector<std::string>& columns) const;
  /// Keeps each row with this probability, in order. The same seed keeps the same rows, in every epoch.
  [[nodiscard]] Dataset sample(double fraction, std::uint64_t seed) const;
  /// A dataset for each weight. Each row is in one of them, with a probability in proportion to its weight.
  [[nodiscard]] std::vector<Dataset> random_split(const std::vector<double>& weights,
                                                  std::uint64_t seed) const;
  /// Keeps the first `rows` rows, or all of them if there are fewer. Runs nothing.
  [[nodiscard]] Dataset limit(std::uint64_t rows) const;
  /// These rows, then the other's. Columns are matched by name.
  [[nodiscard]] Dataset union_with(const Dataset& other) const;
  /// The same rows in the same order, in blocks that differ by at most one row.
  [[nodiscard]] Dataset repartition(std::uint64_t blocks) const;
  /// Any order is as likely as any other. Each epoch of a split has its own.
  [[nodiscard]] Dataset shuffle(std::uint64_t seed) const;
  /// Stable, with nulls last.
  [[nodiscard]] Dataset sort(const std::vector<SortKey>& keys) const;
  /// A row for each distinct key, sorted by key.
  [[nodiscard]] Dataset group_by(const std::vector<std::string>& keys,
                                 const std::vector<Aggregate>& aggregates) const;
  /// The first of the rows that are equal in these columns, or in all of them, in order. Nulls are equal.
  [[nodiscard]] Dataset distinct(const std::vector<std::string>& columns = {}) const;
  /// Joins with `right`. The result has this dataset's columns, then the right side's without its keys. The
  /// order of the rows is unspecified, but is the same in every run.
  [[nodiscard]] Dataset join(const Dataset& right, const JoinOptions& options) const;

  /// The stages that a run would have, a line each.
  [[nodiscard]] std::string explain() const;
  /// The statistics of the latest run of this dataset or a copy of it. That run may still be going on.
  [[nodiscard]] Stats stats() const;

  /// Begins a new run of the plan, and returns a reader without waiting for the rows. The reader blocks for
  /// each batch.
  BatchReader batches(const BatchOptions& options = {}) const;
  /// Runs the plan, blocks until it ends, and returns the number of rows.
  [[nodiscard]] std::uint64_t count() const;
  /// The final column names and types. For text files, finding them takes a pass over the data.
  [[nodiscard]] Schema schema() const;
  /// Passes once over any text files to find their final types, so that no later batch is wider.
  [[nodiscard]] Dataset settle() const;
  /// Runs the plan, and keeps its blocks in the nodes' object stores while the result lives. All the blocks
  /// have the same schema.
  [[nodiscard]] Dataset materialize() const;
  /// All the rows, in this process.
  [[nodiscard]] std::shared_ptr<arrow::Table> to_table() const;
  /// Writes one file if `path` has a format's extension, and otherwise a folder of files, in parallel.
  /// Nothing is at `path` until all of it is. Returns the rows written. Throws AlreadyExists.
  /// The path "-" is standard output, in JSON Lines by default.
  std::uint64_t write(const std::string& path, const WriteOptions& options = {}) const;

 private:
  friend class Split;

  Dataset(Context context, detail::Plan plan, const ExecutionOptions& options);

  [[nodiscard]] Dataset planned(detail::Plan plan) const;
  [[nodiscard]] Dataset transform(std::string_view verb, const troupe::detail::CodeKey& key,
                                  std::string arguments, const MapOptions& options) const;
  [[nodiscard]] Dataset on_pool(const troupe::detail::CodeKey& key, std::string arguments,
                                const PoolOptions& options) const;

  Context context_;
  std::shared_ptr<const detail::Plan> plan_;
  ExecutionOptions options_;
  std::shared_ptr<detail::SharedStats> shared_stats_;
};

}  // namespace troupe::datasets
