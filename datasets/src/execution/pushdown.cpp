#include "execution/pushdown.hpp"

#include <troupe/runtime/error.hpp>

#include "expressions/evaluation.hpp"
#include "formats/source.hpp"
#include "operators/column_steps.hpp"
#include "types.hpp"

#include <algorithm>

namespace troupe::datasets::detail {
namespace {

bool has_name(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::count(names, name) > 0;
}

/// The columns of the read that its steps use, if they end in one that drops all others. Empty otherwise.
std::vector<std::string> used_columns(const Plan& read) {
  std::vector<std::string> used;
  std::vector<std::string> made;
  for (const Step& step : read.chain.steps) {
    if (!step.columns) break;
    for (const std::string& name : step.columns->used) {
      if (!has_name(made, name) && !has_name(used, name)) used.push_back(name);
    }
    made.insert(made.end(), step.columns->made.begin(), step.columns->made.end());
    if (step.columns->drops_others) return used;
  }
  return {};
}

void push_down_columns(Plan& read) {
  std::vector<std::string> used = used_columns(read);
  if (used.empty() || !read.read.columns.empty()) return;
  // A name that the files lack is left for the step to report, with the columns that there are.
  const Schema schema =
      read.min_schema.empty() ? first_schema(read.files, read.read) : unpack_schema(read.min_schema);
  if (!schema ||
      !std::ranges::all_of(used, [&](const std::string& name) { return !!schema->GetFieldByName(name); }))
    return;
  for (const Step& step : read.chain.steps) {  // A rename must see a name that is taken.
    if (!step.columns) break;
    for (const std::string& name : step.columns->made) {
      if (schema->GetFieldByName(name) && !has_name(used, name)) used.push_back(name);
    }
  }
  read.read.columns = used;
  if (read.min_schema.empty()) return;
  arrow::FieldVector fields = schema->fields();
  std::erase_if(fields, [&](const Field& field) { return !has_name(used, field->name()); });
  read.min_schema = pack_schema(arrow::schema(fields));
}

/// The conditions that see the columns as they were read.
std::vector<std::string> leading_filters(const Plan& read) {
  std::vector<std::string> filters;
  std::vector<std::string> made;
  for (const Step& step : read.chain.steps) {
    if (!step.columns) break;
    for (std::string& filter : step.filter.empty() ? std::vector<std::string>{} : conjuncts_of(step.filter)) {
      const auto names = columns_of(filter);
      if (names && std::ranges::find_first_of(*names, made) == names->end())
        filters.push_back(std::move(filter));
    }
    made.insert(made.end(), step.columns->made.begin(), step.columns->made.end());
  }
  return filters;
}

/// Whether no row of the file can pass the filters, given the values that its folders name. `own` has the
/// file's own columns, which count for more than a folder's name.
bool is_ruled_out(const std::string& file, const Schema& own, const Plan& read) try {
  const Batch row = path_row(file, read.read);
  const auto comes_from_folder = [&](const std::string& name) {
    return row->GetColumnByName(name) && !own->GetFieldByName(name);
  };
  return std::ranges::any_of(read.filters, [&](const std::string& filter) {
    const std::vector<std::string> names = columns_of(filter).value_or(std::vector<std::string>{});
    if (names.empty() || !std::ranges::all_of(names, comes_from_folder)) return false;
    const Column passes = rows_where(row, filter);
    return passes->type_id() == arrow::Type::BOOL &&
           static_cast<const arrow::BooleanArray&>(*passes).true_count() == 0;
  });
} catch (const Error&) {  // The filter itself reports this, if any of the file's rows reaches it.
  return false;
}

/// A file whose values must be widened may hold one that does not fit, and that makes its column text.
bool needs_no_widening(const Schema& schema, const Schema& widest) {
  return std::ranges::all_of(schema->fields(), [&](const Field& field) {
    return field->type()->id() == arrow::Type::NA || field->type()->Equals(type_in(widest, field->name()));
  });
}

/// Leaves the rows, the columns and their types as they would be with all the files. So it needs files that
/// state their columns: in CSV and JSON, any row can add a column or change a type.
void drop_excluded_partitions(Plan& read) {
  if ((!read.read.path_columns && read.read.partitions.empty()) || read.filters.empty()) return;
  const Schema no_columns = arrow::schema(arrow::FieldVector{});
  if (std::ranges::none_of(read.files, [&](auto& file) { return is_ruled_out(file, no_columns, read); }))
    return;
  const std::vector<StatedColumns> columns = stated_columns(read.files, read.read);
  if (columns.empty()) return;
  Schema widest;
  for (const StatedColumns& of_file : columns) widest = widen(widest, of_file.as_read);

  std::vector<std::string> kept;
  for (std::size_t first = 0, end = 0; first < columns.size(); first = end) {
    const Schema& schema = columns[first].as_read;
    const std::size_t kept_before = kept.size();
    for (; end < columns.size() && same_columns(columns[end].as_read, schema); ++end) {
      if (!needs_no_widening(schema, widest) || !is_ruled_out(read.files[end], columns[end].own, read))
        kept.push_back(read.files[end]);
    }
    // Of neighbours that have the same columns, one stays to give those to the result.
    if (kept.size() == kept_before) kept.push_back(read.files[first]);
  }
  read.files = std::move(kept);
}

/// A shuffle's order depends on the blocks before it, even on empty ones, and saved positions rely on it.
void push_down(Plan& plan, bool is_shuffled) {
  for (Plan& input : plan.inputs) push_down(input, is_shuffled || plan.kind == Operator::Shuffle);
  if (plan.kind != Operator::Read) return;
  plan.filters = leading_filters(plan);
  if (!is_shuffled) drop_excluded_partitions(plan);
  push_down_columns(plan);
}

}  // namespace

Plan pushed_down(Plan plan) {
  load_kernels();
  push_down(plan, false);
  return plan;
}

}  // namespace troupe::datasets::detail
