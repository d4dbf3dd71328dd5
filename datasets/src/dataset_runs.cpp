// The methods that run a dataset.

#include <troupe/datasets/dataset.hpp>

#include "columns.hpp"
#include "execution/tasks.hpp"
#include "formats/paths.hpp"
#include "formats/source.hpp"
#include "formats/writer.hpp"
#include "rebatcher.hpp"

#include <arrow/table.h>
#include <fmt/core.h>

namespace troupe::datasets {
namespace {

using detail::Execution;
using detail::Segment;

class OwnSupply final : public detail::Supply {
 public:
  explicit OwnSupply(std::unique_ptr<Execution> execution) : execution_{std::move(execution)} {}

  std::optional<Segment> next() override {
    std::optional<Segment> segment = execution_->next();
    if (segment) execution_->deliver(*segment, execution_->context().node());
    return segment;
  }
  std::vector<detail::Piece> rebuild(const Segment& lost) override { return execution_->rebuild(lost); }

 private:
  std::unique_ptr<Execution> execution_;
};

/// The plan, giving only how many rows each block has wherever that saves storing it.
detail::Plan without_columns(detail::Plan plan) {
  if (plan.fusable().kind == plan.kind) {
    plan.chain.steps.push_back({"count", detail::name_of(&detail::bind_function<detail::no_columns>),
                                detail::pack_arguments(std::tuple{})});
  }
  return plan;
}

/// Gives each read in the plan its final schema as its floor.
void settle_reads(detail::Plan& plan, const std::function<std::unique_ptr<Execution>(detail::Plan)>& run) {
  for (detail::Plan& input : plan.inputs) settle_reads(input, run);
  if (plan.settled || !may_widen(plan.files, plan.read)) return;
  detail::Plan read = plan;
  read.chain = {};
  const std::unique_ptr<Execution> execution = run(without_columns(read));
  execution->collect(execution->plan());
  plan.floor = execution->plan().floor;
  plan.settled = true;
}

/// One attempt to write a dataset in one schema.
class WritePass {
 public:
  WritePass(Execution& execution, Schema& schema) : execution_{execution}, schema_{schema} {}

  /// Shows `write` each segment for as long as the schema holds. If it has not, it is final afterwards.
  bool run(const std::function<void(const Segment&)>& write) {
    execution_.rewind();
    const std::uint64_t widenings = execution_.widenings();
    bool held = true;
    while (const std::optional<Segment> segment = execution_.next()) {
      const Schema own = unpack_schema(segment->piece.schema);
      const Schema wider = widen(schema_, own);
      const bool was_written_narrow = execution_.plan().chain.sink && !wider->Equals(*own);
      held = held && !was_written_narrow && (!schema_ || wider->Equals(*schema_));
      schema_ = wider;
      if (held) write(*segment);
      rows = segment->end_row();
    }
    return held && widenings == execution_.widenings();
  }

  std::uint64_t rows = 0;

 private:
  Execution& execution_;
  Schema& schema_;
};

std::uint64_t write_file(Execution& execution, const std::string& path, const WriteOptions& options) {
  for (Schema schema;;) {
    std::optional<FileWriter> file;
    WritePass pass{execution, schema};
    const bool held = pass.run([&](const Segment& segment) {
      if (!file) file.emplace(path, schema, options);
      const Batch batch = widen_to(segment.piece.load(), schema);
      if (!batch->schema()->Equals(*schema)) {
        throw InvalidData{"some rows cannot be widened without damage to:\n" + schema->ToString()};
      }
      file->write(batch);
    });
    if (!held) continue;
    for (const std::string& warning : file->finish()) execution.context().warn(warning);
    return pass.rows;
  }
}

std::uint64_t write_folder(Execution& execution) {
  detail::Sink& sink = *execution.plan().chain.sink;
  for (Schema schema;; sink.floor = pack_schema(schema)) {
    WritePass pass{execution, schema};
    if (pass.run([](const Segment& /*written*/) {})) return pass.rows;
    // The next pass gets a folder of its own, where no task of this one can still be writing.
    remove_folder(sink.folder);
    sink.folder += '+';
    make_folder(sink.folder);
  }
}

}  // namespace

BatchReader Dataset::batches(const BatchOptions& options) const {
  detail::check_batch_options(options);
  auto supply = std::make_unique<OwnSupply>(std::make_unique<Execution>(context_, *plan_, options_, board_));
  return BatchReader{std::make_unique<detail::Rebatcher>(context_, options, Position{}, std::move(supply))};
}

std::uint64_t Dataset::count() const {
  Execution execution{context_, without_columns(*plan_), options_, board_};
  std::uint64_t rows = 0;
  while (const std::optional<Segment> segment = execution.next()) rows = segment->end_row();
  return rows;
}

Dataset Dataset::settle() const {
  load_kernels();
  detail::Plan plan = *plan_;
  settle_reads(plan, [&](detail::Plan read) {
    return std::make_unique<Execution>(context_, std::move(read), options_, board_);
  });
  return planned(std::move(plan));
}

Schema Dataset::schema() const {
  const detail::Plan plan = *settle().plan_;
  if (plan.kind == detail::Operator::Read && plan.chain.steps.empty() && plan.read.columns.empty()) {
    return plan.floor.empty() ? first_schema(plan.files, plan.read) : unpack_schema(plan.floor);
  }
  Execution execution{context_, plan, options_, board_};
  Schema schema;
  while (const std::optional<Segment> segment = execution.next())
    schema = widen(schema, unpack_schema(segment->piece.schema));
  return schema;
}

Dataset Dataset::materialize() const {
  Execution execution{context_, *plan_, options_, board_};
  return planned({.kind = detail::Operator::Blocks, .pieces = execution.collect(execution.plan())});
}

std::shared_ptr<arrow::Table> Dataset::to_table() const {
  const Dataset blocks = materialize();
  std::vector<Batch> batches(blocks.plan_->pieces.size());
  std::ranges::transform(blocks.plan_->pieces, batches.begin(), &detail::Piece::load);
  const auto table = arrow::Table::FromRecordBatches(batches);
  return table.ok() ? *table : must(arrow::Table::FromRecordBatches({concatenate(batches)}));
}

std::uint64_t Dataset::write(const std::string& path, const WriteOptions& options) const {
  const std::filesystem::path destination = absolute_path(path);
  const std::optional<Format> named = format_of(destination.filename().string());
  if (named && options.format && named != options.format) {
    throw InvalidArgument{path + " has the extension of another format than the one asked for"};
  }
  if (!named) refuse_other_formats(destination);
  WriteOptions chosen = options;
  chosen.format = options.format.value_or(named.value_or(Format::Parquet));
  (void)written_extension(*chosen.format);
  const Staging staging{destination};
  std::filesystem::path staged = staging.folder() / (named ? destination.filename() : "parts");
  detail::Plan plan = named ? *plan_ : plan_->fusable();
  if (!named) {
    make_folder(staged);
    plan.chain.sink = {staged, chosen};
  }
  Execution execution{context_, std::move(plan), options_, board_};
  const std::uint64_t rows = named ? write_file(execution, staged, chosen) : write_folder(execution);
  staging.publish(named ? staged.string() : execution.plan().chain.sink->folder);
  return rows;
}

}  // namespace troupe::datasets
