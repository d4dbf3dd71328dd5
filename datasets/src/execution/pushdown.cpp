#include "execution/pushdown.hpp"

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
  const Schema schema = read.floor.empty() ? first_schema(read.files, read.read) : unpack_schema(read.floor);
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
  if (read.floor.empty()) return;
  arrow::FieldVector fields = schema->fields();
  std::erase_if(fields, [&](const Field& field) { return !has_name(used, field->name()); });
  read.floor = pack_schema(arrow::schema(fields));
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

void drop_excluded_partitions(Plan& read) {
  if ((!read.read.path_columns && read.read.partitions.empty()) || read.filters.empty()) return;
  const auto is_excluded = [&](const std::string& file) {
    const Batch row = path_row(file, read.read);
    return std::ranges::any_of(read.filters, [&](const std::string& filter) {
      const std::vector<std::string> names = columns_of(filter).value_or(std::vector<std::string>{});
      if (names.empty() ||
          !std::ranges::all_of(names, [&](const auto& name) { return !!row->GetColumnByName(name); }))
        return false;
      const Column passes = rows_where(row, filter);
      return passes->type_id() == arrow::Type::BOOL &&
             static_cast<const arrow::BooleanArray&>(*passes).true_count() == 0;
    });
  };
  std::vector<std::string> kept = read.files;
  std::erase_if(kept, is_excluded);
  if (kept.empty()) kept = {read.files[0]};  // For its columns.
  // A file's own column counts for more than its folder's name.
  const Schema own = first_schema({kept[0]}, {.format = read.read.format,
                                              .dialect = read.read.dialect,
                                              .as_text = true,
                                              .encoding = read.read.encoding});
  const Batch row = path_row(kept[0], read.read);
  if (own && std::ranges::any_of(row->schema()->fields(),
                                 [&](const Field& field) { return !!own->GetFieldByName(field->name()); }))
    return;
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
