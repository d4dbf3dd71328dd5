#include "execution/plan.hpp"

#include <troupe/runtime/spill.hpp>

#include "types.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace troupe::datasets::detail {
namespace {

std::string operator_name(const Plan& plan) {
  std::vector<std::string> keys;
  keys.reserve(plan.keys.size());
  for (const SortKey& key : plan.keys) keys.push_back(key.column + (key.descending ? " descending" : ""));
  switch (plan.kind) {
    case Operator::Read:
      return fmt::format("read({} file{}{}{})", plan.files.size(), plan.files.size() == 1 ? "" : "s",
                         plan.read.columns.empty() ? "" : ": ", fmt::join(plan.read.columns, ", "));
    case Operator::Range:
      return fmt::format("range({})", plan.number);
    case Operator::Blocks:
      return fmt::format("blocks({})", plan.refs.size());
    case Operator::Pool:
      return fmt::format("actors({})", plan.pool.actors);
    case Operator::Limit:
      return fmt::format("limit({})", plan.number);
    case Operator::Union:
      return "union";
    case Operator::Repartition:
      return fmt::format("repartition({})", plan.number);
    case Operator::Shuffle:
      return fmt::format("shuffle({})", plan.number);
    case Operator::Sort:
      return fmt::format("sort({})", fmt::join(keys, ", "));
    case Operator::Group:
      return fmt::format("group_by({})", fmt::join(keys, ", "));
    case Operator::Distinct:
      return fmt::format("distinct({})", fmt::join(keys, ", "));
    case Operator::Join: {
      constexpr std::array kinds{"inner", "left", "full", "semi", "anti"};
      return fmt::format("{}_join({})", kinds.at(static_cast<std::size_t>(plan.join.kind)),
                         fmt::join(plan.join.keys, ", "));
    }
    case Operator::Sample:
      return fmt::format("sample({:g})", plan.share.second - plan.share.first);
    case Operator::Map:
      break;
  }
  return {};
}

}  // namespace

Batch RowRange::of(const TaskOutput& output) const {
  return widen_exactly(output.blocks.at(block).batch()->Slice(offset, rows), unpack_schema(widened));
}

BlockRef BlockRef::whole(Future<TaskOutput> output, std::int64_t rows, std::uint64_t bytes,
                         std::string schema) {
  const std::optional<Location> location = output.location();
  return {std::move(output),
          {.rows = rows},
          bytes,
          std::move(schema),
          location ? std::optional{location->node} : std::nullopt,
          bytes};
}

Batch BlockRef::load() const {
  Batch batch = range.of(output.get());
  if (on_disk) spill(output);
  return batch;
}

BlockRef BlockRef::slice(std::int64_t offset, std::int64_t count) const {
  BlockRef part = *this;
  part.range.offset += offset;
  part.range.rows = count;
  if (rows() > 0) part.bytes = bytes * count / rows();
  return part;
}

Plan Plan::fusable() const {
  const bool runs_tasks = kind != Operator::Blocks && kind != Operator::Pool && kind != Operator::Limit &&
                          kind != Operator::Union;
  return runs_tasks ? *this : Plan{.kind = Operator::Map, .inputs = {*this}};
}

std::string Plan::name() const {
  std::vector<std::string> names{operator_name(*this)};
  for (const Step& step : chain.steps) names.push_back(step.label);
  if (chain.sink) names.emplace_back("write");
  std::erase(names, "");
  return fmt::format("{}", fmt::join(names, " > "));
}

bool Plan::keeps_types_of_read() const {
  if (!std::ranges::all_of(chain.steps, [](const Step& step) { return step.columns.has_value(); }))
    return false;
  if (kind == Operator::Read) return true;
  return (kind == Operator::Map || kind == Operator::Limit || kind == Operator::Sample) &&
         inputs[0].keeps_types_of_read();
}

Batch load_all(std::span<const BlockRef> refs) {
  std::vector<Batch> batches(refs.size());
  std::ranges::transform(refs, batches.begin(), &BlockRef::load);
  return concatenate(std::move(batches));
}

std::vector<SortKey> ascending(const std::vector<std::string>& columns) {
  std::vector<SortKey> keys(columns.size());
  std::ranges::transform(columns, keys.begin(), [](const std::string& column) { return SortKey{column}; });
  return keys;
}

std::vector<std::string> columns_of_keys(const std::vector<SortKey>& keys) {
  std::vector<std::string> columns(keys.size());
  std::ranges::transform(keys, columns.begin(), &SortKey::column);
  return columns;
}

void require_distinct(std::string_view verb, const std::vector<std::string>& columns) {
  if (columns.empty()) throw InvalidArgument{fmt::format("{} needs at least one column", verb)};
  std::set<std::string_view> seen;
  for (const std::string& column : columns) {
    if (!seen.insert(column).second)
      throw InvalidArgument{fmt::format("{} has the column \"{}\" twice", verb, column)};
  }
}

}  // namespace troupe::datasets::detail
