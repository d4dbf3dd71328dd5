#include "expressions/fitting.hpp"

#include <troupe/runtime/error.hpp>

#include "formats/cells.hpp"
#include "types.hpp"

#include <arrow/compute/cast.h>
#include <arrow/util/decimal.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace troupe::datasets {
namespace {

using arrow::compute::CastOptions;
using arrow::compute::Expression;

struct Operand {
  Operand(Expression& expression, const arrow::Schema& schema)
      : expression{expression}, type{decoded_type(bound_to(expression, schema).type()->GetSharedPtr())} {}

  /// Null unless it is a constant with a value.
  [[nodiscard]] const arrow::Scalar* constant() const {
    const arrow::Datum* value = expression.literal();
    return value != nullptr && value->is_scalar() && value->scalar()->is_valid ? value->scalar().get()
                                                                               : nullptr;
  }
  [[nodiscard]] bool is_decimal() const { return arrow::is_decimal(type->id()); }
  [[nodiscard]] bool is_floating() const { return arrow::is_floating(type->id()); }
  [[nodiscard]] bool is_number() const { return arrow::is_numeric(type->id()) || is_decimal(); }

  void cast(const CastOptions& options) {
    expression = arrow::compute::call("cast", {expression}, options);
    type = options.to_type.GetSharedPtr();
  }
  /// A decimal's nearest double is that of its digits.
  void make_double() {
    if (is_decimal()) cast(CastOptions::Safe(arrow::utf8()));
    if (type->id() != arrow::Type::DOUBLE || constant() != nullptr)
      cast(CastOptions::Unsafe(arrow::float64()));
  }
  /// For a constant. False if its spelling is no value of that type.
  bool take_type(const Type& wanted) {
    const std::string text = constant()->ToString();
    const std::string_view cell = text;
    Column typed = coerce_cells({&cell, 1}, wanted, {.decimal = '.'});
    if (!typed && is_text_type(*type)) typed = infer_cells({&cell, 1}, wanted, {});
    if (!typed || is_text_type(*typed->type()) || typed->IsNull(0)) return false;
    expression = arrow::compute::literal(must(typed->GetScalar(0)));
    type = typed->type();
    return true;
  }
  /// For a constant number: a decimal of just its digits.
  void make_decimal() {
    arrow::Decimal128 value;
    std::int32_t digits = 0;
    std::int32_t scale = 0;
    if (!arrow::Decimal128::FromString(constant()->ToString(), &value, &digits, &scale).ok()) return;
    if (const auto exact = arrow::Decimal128Type::Make(std::max({digits, scale, 1}), scale); exact.ok())
      take_type(*exact);
  }

  Expression& expression;
  Type type;
};

void fit_numbers(Operand& first, Operand& second, bool is_arithmetic) {
  if (!first.is_number() || !second.is_number()) return;
  if (first.is_decimal() && second.constant() != nullptr) second.make_decimal();
  if (second.is_decimal() && first.constant() != nullptr) first.make_decimal();
  const bool is_fractional = first.is_floating() || second.is_floating();
  if (!is_arithmetic && (!is_fractional || first.type->Equals(second.type))) return;
  for (Operand* operand : {&first, &second}) {
    const bool is_narrow = arrow::is_integer(operand->type->id()) &&
                           (operand->type->bit_width() < 64 || operand->constant() != nullptr);
    if (is_fractional) {
      operand->make_double();
    } else if (is_narrow) {
      operand->cast(CastOptions::Safe(arrow::int64()));
    }
  }
}

/// Fits a constant and what it is compared with to each other.
void fit_constant(Operand& other, Operand& constant) {
  if (other.type->id() == arrow::Type::NA) return;
  if (is_json(*other.type)) {
    throw InvalidArgument{fmt::format(
        "{0} holds values of several types, so it cannot be compared; --type {0}=string makes it text",
        spelled(other.expression))};
  }
  if (is_text_type(*other.type)) {
    // Past this size, a double would take several whole numbers for one.
    const bool is_long =
        arrow::is_integer(constant.type->id()) && constant.constant()->ToString().size() > 15;
    if (constant.is_number()) other.cast(CastOptions::Safe(is_long ? constant.type : arrow::float64()));
  } else if (constant.is_number() && other.is_number()) {
    constant.take_type(other.type);
  } else if (is_text_type(*constant.type) && !arrow::is_base_binary_like(other.type->id()) &&
             !constant.take_type(other.type)) {
    throw InvalidArgument{fmt::format("'{}' cannot be compared with {}, which is {}",
                                      constant.constant()->ToString(), spelled(other.expression),
                                      other.type->ToString())};
  }
}

/// Whether it is a date, or a text that spells a date or a time without a zone.
bool lacks_zone(const Operand& operand) {
  if (operand.constant() == nullptr) return operand.type->id() == arrow::Type::DATE32;
  if (!is_text_type(*operand.type)) return false;
  const std::string text = operand.constant()->ToString();
  const std::string_view cell = text;
  const Type spelled_type = infer_cells({&cell, 1}, arrow::null(), {})->type();
  return spelled_type->id() == arrow::Type::DATE32 ||
         (spelled_type->id() == arrow::Type::TIMESTAMP &&
          static_cast<const arrow::TimestampType&>(*spelled_type).timezone().empty());
}

/// `date` and `hour` read a time in its column's zone, so a comparison with a date does too.
void fit_zone(Operand& time, const Operand& other) {
  if (!has_local_zone(*time.type) || !lacks_zone(other)) return;
  time.expression = arrow::compute::call("local_timestamp", {time.expression});
  time.type = arrow::timestamp(static_cast<const arrow::TimestampType&>(*time.type).unit());
}

bool is_arithmetic(std::string_view function) {
  constexpr std::array names{"add", "subtract", "multiply", "divide"};
  return std::ranges::count(names, function.substr(0, function.find("_checked"))) > 0;
}

}  // namespace

const std::map<std::string, std::string>& mirrored_comparisons() {
  static const std::map<std::string, std::string> mirrored{
      {"equal", "equal"},  {"not_equal", "not_equal"},      {"less", "greater"},
      {"greater", "less"}, {"less_equal", "greater_equal"}, {"greater_equal", "less_equal"}};
  return mirrored;
}

std::string spelled(const Expression& expression) {
  constexpr std::size_t longest = 200;
  std::string text = expression.ToString();
  for (std::size_t at = 0; (at = text.find(", {to_type=", at)) != std::string::npos;)
    text.erase(at, std::min(text.find('}', at), text.size()) - at + 1);
  return text.substr(0, longest);
}

Expression bound_to(const Expression& expression, const arrow::Schema& schema) {
  const arrow::Result<Expression> bound = expression.Bind(schema);
  if (bound.ok()) return *bound;
  throw InvalidArgument{fmt::format("cannot work out {}: {}", spelled(expression), bound.status().message())};
}

Expression fitted_to(const Expression& expression, const arrow::Schema& schema) {
  const Expression::Call* call = expression.call();
  if (call == nullptr) return expression;
  std::vector<Expression> arguments = call->arguments;
  for (Expression& argument : arguments) argument = fitted_to(argument, schema);
  const bool compares = mirrored_comparisons().contains(call->function_name);
  if (arguments.size() == 2 && (compares || is_arithmetic(call->function_name))) {
    Operand first{arguments[0], schema};
    Operand second{arguments[1], schema};
    if (compares) {
      fit_zone(first, second);
      fit_zone(second, first);
    }
    if (compares && second.constant() != nullptr) {
      fit_constant(first, second);
    } else if (compares && first.constant() != nullptr) {
      fit_constant(second, first);
    }
    fit_numbers(first, second, !compares);
  }
  if (call->function_name == "cast" && call->options && arguments.size() == 1) {
    Operand value{arguments[0], schema};
    if (value.is_decimal() &&
        static_cast<const CastOptions&>(*call->options).to_type.id() == arrow::Type::DOUBLE)
      value.make_double();
  }
  return arrow::compute::call(call->function_name, std::move(arguments), call->options);
}

}  // namespace troupe::datasets
