// The methods that run a dataset. output/write.cpp has `write`.

#include <troupe/datasets/dataset.hpp>

#include "execution/pushdown.hpp"
#include "execution/tasks.hpp"
#include "formats/source.hpp"
#include "operators/column_steps.hpp"
#include "rebatcher.hpp"
#include "types.hpp"

#include <arrow/table.h>

namespace troupe::datasets {
namespace {

using detail::Execution;
using detail::Segment;

class OwnSupply final : public detail::SegmentSource {
 public:
  explicit OwnSupply(std::unique_ptr<Execution> execution) : execution_{std::move(execution)} {}

  std::optional<Segment> next() override {
    std::optional<Segment> segment = execution_->next();
    if (segment) execution_->deliver(*segment, execution_->context().node());
    return segment;
  }
  std::vector<detail::BlockRef> rebuild(const Segment& lost) override { return execution_->rebuild(lost); }

 private:
  std::unique_ptr<Execution> execution_;
};

/// The plan, giving only how many rows each block has wherever that saves storing it.
detail::Plan without_columns(detail::Plan plan) {
  if (plan.fusable().kind == plan.kind) {
    plan.chain.steps.push_back(
        detail::built_in_step<detail::no_columns>("count", detail::StepColumns{.drops_others = true}));
  }
  return plan;
}

/// Gives each read in the plan its final schema as its minimum schema.
void settle_reads(detail::Plan& plan, const std::function<std::unique_ptr<Execution>(detail::Plan)>& run) {
  for (detail::Plan& input : plan.inputs) settle_reads(input, run);
  if (plan.kind != detail::Operator::Read || plan.settled) return;
  detail::Plan read = plan;
  read.files = detail::pushed_down(plan).files;  // Partitions that a filter rules out stay unread.
  read.chain = {};
  if (!may_widen(read.files, read.read)) return;
  const std::unique_ptr<Execution> execution = run(without_columns(read));
  execution->collect(execution->plan());
  plan.min_schema = execution->plan().min_schema;
  plan.settled = true;
}

}  // namespace

BatchReader Dataset::batches(const BatchOptions& options) const {
  detail::check_batch_options(options);
  auto source =
      std::make_unique<OwnSupply>(std::make_unique<Execution>(context_, *plan_, options_, shared_stats_));
  return BatchReader{std::make_unique<detail::Rebatcher>(context_, options, Position{}, std::move(source))};
}

std::uint64_t Dataset::count() const {
  Execution execution{context_, without_columns(*plan_), options_, shared_stats_};
  std::uint64_t rows = 0;
  while (const std::optional<Segment> segment = execution.next()) rows = segment->end_row();
  return rows;
}

Dataset Dataset::settle() const {
  load_kernels();
  detail::Plan plan = *plan_;
  settle_reads(plan, [&](detail::Plan read) {
    return std::make_unique<Execution>(context_, std::move(read), options_, shared_stats_);
  });
  return planned(std::move(plan));
}

Schema Dataset::schema() const {
  const detail::Plan plan = *settle().plan_;
  if (plan.kind == detail::Operator::Read && plan.chain.steps.empty() && plan.read.columns.empty()) {
    TypeHistory history{[this](const std::string& warning) { context_.warn(warning); }};
    return plan.min_schema.empty() ? first_schema(plan.files, plan.read, history)
                                   : unpack_schema(plan.min_schema);
  }
  Execution execution{context_, plan, options_, shared_stats_};
  Schema schema;
  while (const std::optional<Segment> segment = execution.next())
    schema = widen(schema, unpack_schema(segment->ref.schema));
  return schema;
}

Dataset Dataset::materialize() const {
  Execution execution{context_, *plan_, options_, shared_stats_};
  return planned({.kind = detail::Operator::Blocks, .refs = execution.collect(execution.plan())});
}

std::shared_ptr<arrow::Table> Dataset::to_table() const {
  const Dataset blocks = materialize();
  std::vector<Batch> batches(blocks.plan_->refs.size());
  std::ranges::transform(blocks.plan_->refs, batches.begin(), &detail::BlockRef::load);
  const auto table = arrow::Table::FromRecordBatches(batches);
  return table.ok() ? *table : must(arrow::Table::FromRecordBatches({concatenate(batches)}));
}

}  // namespace troupe::datasets
