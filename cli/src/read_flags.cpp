#include "read_flags.hpp"

#include <fmt/core.h>

#include <sstream>

namespace troupe::cli {
namespace {

std::optional<char> parse_character(std::string_view option, const std::optional<std::string>& text) {
  if (!text) return std::nullopt;
  if (text == "tab" || text == "\\t") return '\t';
  if (text == "none" && option == "--quote") return '\0';
  if (text->size() != 1)
    throw InvalidArgument{fmt::format("{} has \"{}\"; it must be one character", option, *text)};
  return text->front();
}

}  // namespace

std::vector<std::string> parse_names(const std::optional<std::string>& list) {
  std::vector<std::string> names;
  std::istringstream text{list.value_or("")};
  for (std::string name; std::getline(text >> std::ws, name, ',');) names.push_back(name);
  return names;
}

std::optional<datasets::Format> parse_format(std::string_view option,
                                             const std::optional<std::string>& name) {
  const auto format = name ? datasets::format_named(*name) : std::nullopt;
  if (name && !format) {
    throw InvalidArgument{fmt::format(
        "{} has \"{}\"; it must be parquet, arrow, csv, tsv, jsonl, text or tokens", option, *name)};
  }
  return format;
}

void ReadFlags::add_to(Options& parser) {
  parser
      .optional("--format", format_,
                "parquet, arrow, csv, tsv, jsonl, text or tokens; by default as the extension says")
      .optional("--columns", columns_, "Read only these, such as id,price")
      .repeated(
          "--type", types_,
          "COLUMN=string, bool, int8 to int64, uint8 to uint64, float32, float64, decimal(18,2), date, time, "
          "timestamp, timestamptz, binary, json, or a type as `schema` prints it, such as timestamp[ns]")
      .flag("--as-text", as_text_, "Infer no types: every column is text")
      .flag("--path-columns", path_columns_, "A folder such as year=2025 gives its rows a column")
      .optional("--encoding", encoding_, "Of text files, such as utf-8, windows-1251 or shift_jis")
      .repeated("--null", nulls_, "A cell that stands for no value, such as NA")
      .optional("--delimiter", delimiter_, "One character, or tab")
      .optional("--quote", quote_, "One character, or none")
      .flag("--keep-spaces", keep_spaces_,
            "Keep a space after the delimiter, even if the header has them too")
      .optional("--decimal", decimal_, "The decimal mark: . or ,")
      .optional("--date-order", date_order_, "dmy or mdy, for dates such as 03/04/2025")
      .optional("--skip-lines", skip_lines_, "How many lines lie above the header")
      .optional("--names", names_, "The columns of a file that has no header, such as id,price")
      .flag("--skip-bad-rows", skip_bad_rows_, "Count ragged rows and broken JSON lines, and go on");
}

datasets::Dialect ReadFlags::dialect() const {
  datasets::Dialect dialect{.delimiter = parse_character("--delimiter", delimiter_),
                            .quote = parse_character("--quote", quote_),
                            .decimal = parse_character("--decimal", decimal_),
                            .names = parse_names(names_),
                            .nulls = nulls_,
                            .keep_spaces = keep_spaces_};
  if (skip_lines_) dialect.skip_lines = parse_count("--skip-lines", *skip_lines_);
  if (date_order_ == "dmy") dialect.date_order = datasets::DateOrder::DayFirst;
  if (date_order_ == "mdy") dialect.date_order = datasets::DateOrder::MonthFirst;
  if (date_order_ && !dialect.date_order) {
    throw InvalidArgument{fmt::format("--date-order has \"{}\"; it must be dmy or mdy", *date_order_)};
  }
  return dialect;
}

datasets::ReadOptions ReadFlags::read_options() const {
  datasets::ReadOptions options{.format = parse_format("--format", format_),
                                .columns = parse_names(columns_),
                                .dialect = dialect(),
                                .as_text = as_text_,
                                .skip_bad_rows = skip_bad_rows_,
                                .encoding = encoding_.value_or(""),
                                .path_columns = path_columns_,
                                .keep_json = true};
  for (const std::string& type : types_) {
    // A column's name may have a "=", and so may a type, as in timestamp[ms, tz=UTC].
    const std::size_t equals = type.rfind('=', type.ends_with(']') ? type.rfind('[') : std::string::npos);
    if (equals == std::string::npos)
      throw InvalidArgument{fmt::format("--type has \"{}\"; it must be COLUMN=TYPE", type)};
    options.types[type.substr(0, equals)] = type.substr(equals + 1);
  }
  return options;
}

}  // namespace troupe::cli
