#include "data_steps.hpp"

#include <troupe/datasets/expression.hpp>

#include "read_flags.hpp"

#include <arrow/compute/expression.h>
#include <fmt/core.h>

namespace troupe::cli {
namespace {

/// The two sides of the first "=", without the spaces beside it.
std::pair<std::string, std::string> sides_of(std::string_view option, const std::string& text,
                                             std::string_view form) {
  const std::size_t equals = text.find('=');
  const std::size_t right = equals == std::string::npos ? equals : text.find_first_not_of(' ', equals + 1);
  if (equals == 0 || right == std::string::npos)
    throw InvalidArgument{fmt::format("{} has \"{}\"; it must be {}", option, text, form)};
  return {text.substr(0, text.find_last_not_of(' ', equals - 1) + 1), text.substr(right)};
}

}  // namespace

void DataSteps::add_to(Options& parser) {
  parser.repeated("--with", with_, "Add or replace a column, such as \"total=price * count\"")
      .repeated("--filter", filters_, "Keep the rows that pass, such as \"price > 5 and city = 'Oslo'\"")
      .optional("--sort", sort_, "By these columns, such as city,price:desc")
      .flag("--distinct", distinct_, "Keep the first of the rows that are equal, after --select and --drop")
      .optional("--distinct-by", distinct_by_, "Keep the first of the rows that are equal in these columns")
      .optional("--select", select_, "Keep only these columns, in this order")
      .optional("--drop", drop_, "Leave out these columns")
      .repeated("--rename", renames_, "OLD=NEW; it comes after the options above, and before --partition-by");
}

std::vector<datasets::SortKey> DataSteps::sort_keys() const {
  std::vector<datasets::SortKey> keys;
  for (const std::string& name : parse_names(sort_)) {
    const bool descending = name.ends_with(":desc");
    keys.push_back(
        {descending || name.ends_with(":asc") ? name.substr(0, name.rfind(':')) : name, descending});
  }
  return keys;
}

std::map<std::string, std::string> DataSteps::new_names() const {
  std::map<std::string, std::string> names;
  for (const std::string& rename : renames_) {
    const auto [place, is_new] = names.insert(sides_of("--rename", rename, "OLD=NEW"));
    if (!is_new) throw InvalidArgument{fmt::format("--rename has the column \"{}\" twice", place->first)};
  }
  return names;
}

void DataSteps::check() const {
  for (const std::string& with : with_)
    std::ignore = datasets::parse_expression(sides_of("--with", with, "NAME=EXPRESSION").second);
  for (const std::string& filter : filters_) std::ignore = datasets::parse_expression(filter);
  std::ignore = new_names();
  if (distinct_by_ && parse_names(distinct_by_).empty())
    throw InvalidArgument{"--distinct-by names no column"};
}

datasets::Dataset DataSteps::applied_to(datasets::Dataset rows) const {
  for (const std::string& with : with_) {
    const auto [name, expression] = sides_of("--with", with, "NAME=EXPRESSION");
    rows = rows.with_column(name, datasets::parse_expression(expression));
  }
  for (const std::string& filter : filters_) rows = rows.filter(datasets::parse_expression(filter));
  if (sort_) rows = rows.sort(sort_keys());
  if (distinct_by_) rows = rows.distinct(parse_names(distinct_by_));
  if (select_) rows = rows.select(parse_names(select_));
  if (drop_) rows = rows.drop(parse_names(drop_));
  if (distinct_) rows = rows.distinct();
  return renames_.empty() ? rows : rows.rename(new_names());
}

}  // namespace troupe::cli
