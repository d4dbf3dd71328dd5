#include "operators/column_steps.hpp"

#include <troupe/runtime/error.hpp>

#include "expressions/evaluation.hpp"
#include "operators/keys.hpp"
#include "types.hpp"

#include <arrow/array/builder_primitive.h>
#include <fmt/core.h>

#include <set>

namespace troupe::datasets::detail {

Column rows_where(const Batch& batch, const std::string& expression) {
  const Column mask = evaluate(batch, expression);
  return mask->type_id() == arrow::Type::NA ? widen_column(mask, arrow::boolean()) : mask;
}

Batch no_columns(const Batch& batch) { return batch_of({}, {}, batch->num_rows()); }

Batch set_column(const Batch& batch, const std::string& name, const std::string& expression) {
  const Column values = evaluate(batch, expression);
  const int index = batch->schema()->GetFieldIndex(name);
  const Field field = arrow::field(name, values->type());
  return must(index < 0 ? batch->AddColumn(batch->num_columns(), field, values)
                        : batch->SetColumn(index, field, values));
}

Batch rename_columns(const Batch& batch, const std::map<std::string, std::string>& new_names) {
  for (const auto& [name, new_name] : new_names) std::ignore = column_named(batch, name);
  std::vector<std::string> names = batch->schema()->field_names();
  std::set<std::string_view> taken;
  for (std::string& name : names) {
    if (const auto renamed = new_names.find(name); renamed != new_names.end()) name = renamed->second;
    if (!taken.insert(name).second)
      throw InvalidArgument{fmt::format("rename would give two columns called \"{}\"", name)};
  }
  return batch_of(names, batch->columns(), batch->num_rows());
}

Batch drop_columns(const Batch& batch, const std::vector<std::string>& names) {
  for (const std::string& name : names) std::ignore = column_named(batch, name);
  std::vector<std::string> kept = batch->schema()->field_names();
  std::erase_if(kept, [&](const std::string& name) { return std::ranges::count(names, name) > 0; });
  return select_columns(batch, kept);
}

Column rows_drawn(const Batch& batch, std::uint64_t seed, double from, double to, std::uint64_t first_row) {
  arrow::BooleanBuilder kept;
  must(kept.Reserve(batch->num_rows()));
  for (std::int64_t row = 0; row < batch->num_rows(); ++row) {
    const double draw =
        static_cast<double>(mix_bits(mix_bits(seed) ^ mix_bits(first_row + row)) >> 11U) * 0x1p-53;
    kept.UnsafeAppend(draw >= from && draw < to);
  }
  return must(kept.Finish());
}

}  // namespace troupe::datasets::detail
