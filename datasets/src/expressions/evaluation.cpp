#include "expressions/evaluation.hpp"

#include <troupe/runtime/error.hpp>

#include "expressions/fitting.hpp"
#include "types.hpp"

#include <arrow/compute/api_scalar.h>
#include <arrow/compute/exec.h>
#include <arrow/compute/expression.h>
#include <fmt/format.h>

namespace troupe::datasets {
namespace {

using arrow::compute::Expression;

Expression unpack_expression(const std::string& bytes) {
  load_kernels();
  return must(arrow::compute::Deserialize(arrow::Buffer::FromString(bytes)));
}

Column values_of(const Expression& expression, const Batch& batch) {
  const arrow::Datum values =
      must(arrow::compute::ExecuteScalarExpression(bound_to(expression, *batch->schema()),
                                                   arrow::compute::ExecBatch{*batch}),
           spelled(expression));
  return values.is_scalar() ? must(arrow::MakeArrayFromScalar(*values.scalar(), batch->num_rows()))
                            : values.make_array();
}

const std::string* column_name_of(const Expression& expression) {
  return expression.field_ref() == nullptr ? nullptr : expression.field_ref()->name();
}

bool is_call_of(const Expression& expression, std::string_view function) {
  return expression.call() != nullptr &&
         (expression.call()->function_name == function ||
          expression.call()->function_name == fmt::format("{}_kleene", function));
}

/// NaN passes none of these comparisons but "not_equal", so it does no harm that bounds leave it out.
bool may_compare(const std::string& function, const std::string& name, const Expression& constant,
                 const ColumnRange& range) {
  if (!range.may_have_value) return false;
  if (!range.bounds || function == "not_equal") return true;
  const Batch bounds = batch_of({name}, {range.bounds}, 2);
  const auto holds_at_an_end = [&](const std::string& comparison) {
    const Expression test = fitted_to(
        arrow::compute::call(comparison, {arrow::compute::field_ref(name), constant}), *bounds->schema());
    if (column_name_of(test.call()->arguments[0]) == nullptr) return true;  // Text sorts unlike its numbers.
    return static_cast<const arrow::BooleanArray&>(*values_of(test, bounds)).true_count() > 0;
  };
  return function == "equal" ? holds_at_an_end("less_equal") && holds_at_an_end("greater_equal")
                             : holds_at_an_end(function);
}

bool may_pass(const Expression& filter, const RangeOfColumn& range_of) {
  const Expression::Call* call = filter.call();
  if (call == nullptr || call->arguments.empty()) return true;
  const auto may = [&](const Expression& term) { return may_pass(term, range_of); };
  if (is_call_of(filter, "and")) return std::ranges::all_of(call->arguments, may);
  if (is_call_of(filter, "or")) return std::ranges::any_of(call->arguments, may);
  const bool is_mirrored = call->arguments[0].literal() != nullptr;
  const std::string* name = column_name_of(is_mirrored ? call->arguments.back() : call->arguments.front());
  const std::optional<ColumnRange> range = name == nullptr ? std::nullopt : range_of(*name);
  if (!range) return true;
  if (call->function_name == "is_valid") return range->may_have_value;
  if (call->function_name == "is_null") {
    const auto* options = static_cast<const arrow::compute::NullOptions*>(call->options.get());
    return range->may_be_null || (options != nullptr && options->nan_is_null);
  }
  const auto comparison = mirrored_comparisons().find(call->function_name);
  const Expression& constant = is_mirrored ? call->arguments.front() : call->arguments.back();
  if (comparison == mirrored_comparisons().end() || constant.literal() == nullptr) return true;
  return may_compare(is_mirrored ? comparison->second : comparison->first, *name, constant, *range);
}

void add_conjuncts(const Expression& expression, std::vector<std::string>& conjuncts) {
  if (!is_call_of(expression, "and")) {
    conjuncts.push_back(pack_expression(expression));
    return;
  }
  for (const Expression& term : expression.call()->arguments) add_conjuncts(term, conjuncts);
}

}  // namespace

std::string pack_expression(const Expression& expression) {
  return must(arrow::compute::Serialize(expression), "an expression")->ToString();
}

std::optional<std::vector<std::string>> columns_of(const std::string& expression) {
  std::vector<std::string> names;
  for (const arrow::FieldRef& field : arrow::compute::FieldsInExpression(unpack_expression(expression))) {
    const arrow::FieldRef& outermost =
        field.IsNested() && field.nested_refs() ? field.nested_refs()->front() : field;
    if (outermost.name() == nullptr) return std::nullopt;
    if (std::ranges::count(names, *outermost.name()) == 0) names.push_back(*outermost.name());
  }
  return names;
}

std::vector<std::string> conjuncts_of(const std::string& expression) {
  std::vector<std::string> conjuncts;
  add_conjuncts(unpack_expression(expression), conjuncts);
  return conjuncts;
}

Column evaluate(const Batch& batch, const std::string& expression) {
  const Expression unpacked = unpack_expression(expression);
  for (const arrow::FieldRef& field : arrow::compute::FieldsInExpression(unpacked)) {
    if (field.name() == nullptr || batch->GetColumnByName(*field.name())) continue;
    throw InvalidArgument{
        fmt::format("there is no column \"{}\"; the columns are: {}. A text goes in single quotes",
                    *field.name(), fmt::join(batch->schema()->field_names(), ", "))};
  }
  return values_of(fitted_to(unpacked, *batch->schema()), batch);
}

bool may_match(const std::string& filter, const RangeOfColumn& range_of) {
  return may_pass(unpack_expression(filter), range_of);
}

}  // namespace troupe::datasets
