#include <troupe/datasets/expression.hpp>
#include <troupe/runtime/error.hpp>

#include "columns.hpp"
#include "formats/paths.hpp"

#include <arrow/compute/api_scalar.h>
#include <arrow/compute/cast.h>
#include <arrow/compute/expression.h>
#include <arrow/compute/function.h>
#include <arrow/compute/registry.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <span>

namespace troupe::datasets {
namespace {

using arrow::compute::call;
using arrow::compute::Expression;
using arrow::compute::literal;

constexpr int deepest_expression = 200;
constexpr std::size_t longest_expression = 64 << 10;

using Spelling = std::pair<std::string_view, const char*>;

constexpr auto comparisons = std::to_array<Spelling>({{"<=", "less_equal"},
                                                      {">=", "greater_equal"},
                                                      {"<>", "not_equal"},
                                                      {"!=", "not_equal"},
                                                      {"==", "equal"},
                                                      {"=", "equal"},
                                                      {"<", "less"},
                                                      {">", "greater"}});

bool is_name_letter(char letter) {
  const auto byte = static_cast<unsigned char>(letter);
  return std::isalnum(byte) != 0 || letter == '_' || byte >= 0x80;
}

Expression cast_to(const Expression& value, const Type& type) {
  return call("cast", {value}, arrow::compute::CastOptions::Unsafe(type));
}

/// As a balanced tree, so that a long list makes no deep expression.
Expression joined_by(const char* function, std::span<const Expression> terms) {
  if (terms.size() == 1) return terms[0];
  const std::size_t half = terms.size() / 2;
  return call(function, {joined_by(function, terms.first(half)), joined_by(function, terms.subspan(half))});
}

/// Each method reads one level of precedence, from the loosest to the tightest.
class ExpressionParser {
 public:
  explicit ExpressionParser(std::string_view text) : text_{text}, rest_{text} {}

  Expression whole() {
    Expression expression = alternatives();
    if (skip_spaces(); !rest_.empty()) refuse("and, or, or the end");
    return expression;
  }

 private:
  Expression alternatives() {
    const int outer = depth_;
    deepen();
    std::vector<Expression> terms{conditions()};
    while (take("or")) terms.push_back(conditions());
    depth_ = outer;
    return joined_by("or_kleene", terms);
  }

  Expression conditions() {
    std::vector<Expression> terms{negation()};
    while (take("and")) terms.push_back(negation());
    return joined_by("and_kleene", terms);
  }

  Expression negation() {
    bool negated = false;
    while (take("not")) negated = !negated;
    return negated ? call("invert", {comparison()}) : comparison();
  }

  Expression comparison() {
    Expression left = sum();
    for (const auto& [sign, function] : comparisons) {
      if (!take(sign)) continue;
      if (take("null")) refuse_with("nothing equals null; write `is null` or `is not null`");
      return call(function, {left, sum()});
    }
    if (take("is")) {
      const bool negated = take("not");
      expect("null");
      return call(negated ? "is_valid" : "is_null", {left});
    }
    const bool negated = take("not");
    const std::optional<Expression> test = membership(left);
    if (!test && negated) refuse("in, like or between");
    if (!test) return left;
    return negated ? call("invert", {*test}) : *test;
  }

  std::optional<Expression> membership(const Expression& value) {
    if (take("like")) {
      expect("'");
      return call("match_like", {value}, arrow::compute::MatchSubstringOptions{quoted('\'')});
    }
    if (take("between")) {
      require_repeatable(value);
      const Expression least = call("greater_equal", {value, sum()});
      expect("and");
      return call("and_kleene", {least, call("less_equal", {value, sum()})});
    }
    if (!take("in")) return std::nullopt;
    require_repeatable(value);
    expect("(");
    std::vector<Expression> choices = list();
    for (Expression& choice : choices) choice = call("equal", {value, choice});
    return joined_by("or_kleene", choices);
  }

  Expression sum() {
    const int outer = depth_;
    Expression result = product();
    for (bool adds = false; (adds = take("+")) || take("-"); deepen())
      result = call(adds ? "add_checked" : "subtract_checked", {result, product()});
    depth_ = outer;
    return result;
  }

  Expression product() {
    Expression result = factor();
    for (bool multiplies = false; (multiplies = take("*")) || take("/"); deepen()) {
      // 7 / 2 is 3.5.
      result = multiplies ? call("multiply_checked", {result, factor()})
                          : call("divide", {cast_to(result, arrow::float64()), factor()});
    }
    return result;
  }

  Expression factor() {
    skip_spaces();
    const std::string_view unsigned_rest = rest_.substr(rest_.starts_with('-') ? 1 : 0);
    if (unsigned_rest.find_first_of("0123456789.") == 0) return number();
    if (take("-")) {
      deepen();
      return call("negate_checked", {factor()});
    }
    if (take("'")) return literal(quoted('\''));
    if (take("\"")) return arrow::compute::field_ref(quoted('"'));
    if (take("true")) return literal(true);
    if (take("false")) return literal(false);
    if (!take("(")) return column_or_function();
    Expression inner = alternatives();
    expect(")");
    return inner;
  }

  Expression column_or_function() {
    const std::string name{rest_.begin(), std::ranges::find_if_not(rest_, is_name_letter)};
    if (name.empty()) refuse("a column, a number or a text in single quotes");
    rest_.remove_prefix(name.size());
    if (!take("(")) return arrow::compute::field_ref(name);
    std::string function = lower_case(name);
    if (function == "date") {
      const Expression time = alternatives();
      expect(")");
      return cast_to(time, arrow::date32());
    }
    if (function == "round") return rounded();
    const auto* registry = arrow::compute::GetFunctionRegistry();
    if (!registry->GetFunction(function).ok()) function.insert(0, "utf8_");  // Such as lower and length.
    if (!registry->GetFunction(function).ok()) refuse_with("there is no function " + name);
    if ((*registry->GetFunction(function))->kind() != arrow::compute::Function::SCALAR)
      refuse_with(name + " does not work on one row at a time");
    return call(function, list());
  }

  /// After "round(". A half goes away from zero, as in SQL. Arrow's default takes it to the even digit.
  Expression rounded() {
    const Expression value = alternatives();
    std::int32_t digits = 0;
    if (take(",")) {
      rest_.remove_prefix(std::min(rest_.find_first_not_of(' '), rest_.size()));
      const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), digits);
      if (error != std::errc{} || digits < -18 || digits > 18) refuse("a number of digits from -18 to 18");
      rest_.remove_prefix(end - rest_.begin());
    }
    expect(")");
    return call("round", {value},
                arrow::compute::RoundOptions{digits, arrow::compute::RoundMode::HALF_TOWARDS_INFINITY});
  }

  Expression number() {
    std::int64_t whole = 0;
    double fraction = 0;
    const auto as_fraction = std::from_chars(rest_.begin(), rest_.end(), fraction);
    const auto as_whole = std::from_chars(rest_.begin(), rest_.end(), whole);
    const bool is_whole = as_whole.ptr == as_fraction.ptr;
    if (as_fraction.ec != std::errc{}) refuse("a number");
    if (is_whole && as_whole.ec != std::errc{})
      refuse_with("the number is past int64; put it in single quotes");
    rest_ = {as_fraction.ptr, rest_.end()};
    return is_whole ? literal(whole) : literal(fraction);
  }

  /// After its opening bracket.
  std::vector<Expression> list() {
    std::vector<Expression> items{alternatives()};
    while (take(",")) items.push_back(alternatives());
    expect(")");
    return items;
  }

  /// After its opening quote. Two quotes stand for one.
  std::string quoted(char quote) {
    for (std::string text;; text += quote) {
      const std::size_t end = rest_.find(quote);
      if (end == std::string_view::npos) refuse_with("a quote is never closed");
      text += rest_.substr(0, end);
      rest_.remove_prefix(end + 1);
      if (!rest_.starts_with(quote)) return text;
      rest_.remove_prefix(1);
    }
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  /// A sign, or a whole word in any case.
  bool take(std::string_view token) {
    skip_spaces();
    if (lower_case(rest_.substr(0, token.size())) != token) return false;
    if (is_name_letter(token[0]) && rest_.size() > token.size() && is_name_letter(rest_[token.size()]))
      return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) refuse(token);
  }

  /// `in` and `between` repeat their value, so one within another could grow beyond bounds.
  void require_repeatable(const Expression& value) const {
    constexpr std::size_t longest = 256;
    if (value.ToString().size() > longest) refuse_with("the value before `in` or `between` is too long");
  }

  void deepen() {
    if (++depth_ > deepest_expression)
      throw LimitExceeded{fmt::format("an expression is nested past the limit of {}", deepest_expression)};
  }

  [[noreturn]] void refuse(std::string_view expected) const {
    refuse_with(fmt::format("expected {}", expected));
  }
  [[noreturn]] void refuse_with(std::string_view fault) const {
    throw InvalidArgument{
        fmt::format("{}, at character {} of: {:.200}", fault, text_.size() - rest_.size() + 1, text_)};
  }

  std::string_view text_;
  std::string_view rest_;
  int depth_ = 0;
};

}  // namespace

Expression parse_expression(std::string_view text) {
  if (text.size() > longest_expression)
    throw LimitExceeded{fmt::format("an expression is past the limit of {} bytes", longest_expression)};
  load_kernels();
  return ExpressionParser{text}.whole();
}

}  // namespace troupe::datasets
