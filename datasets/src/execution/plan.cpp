#include "execution/plan.hpp"

#include "columns.hpp"

#include <fmt/format.h>

#include <algorithm>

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
      return fmt::format("blocks({})", plan.pieces.size());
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
    case Operator::Map:
      break;
  }
  return {};
}

}  // namespace

Batch Extent::of(const Parcel& parcel) const {
  return widen_to(parcel.block.batch()->Slice(offset, rows), unpack_schema(widened));
}

Piece Piece::whole(Future<Parcel> parcel, std::int64_t rows, std::uint64_t bytes, std::string schema) {
  const std::optional<Location> location = parcel.location();
  return {std::move(parcel),
          {.rows = rows},
          bytes,
          std::move(schema),
          location ? std::optional{location->node} : std::nullopt,
          bytes};
}

Piece Piece::slice(std::int64_t offset, std::int64_t count) const {
  Piece part = *this;
  part.extent.offset += offset;
  part.extent.rows = count;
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

}  // namespace troupe::datasets::detail
