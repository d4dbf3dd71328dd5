#include "data_command.hpp"

#include "data_options.hpp"

#include <arrow/array/array_binary.h>
#include <arrow/record_batch.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>

namespace troupe::cli {
namespace {

using datasets::Batch;
using datasets::Dataset;
using TextRows = std::vector<std::vector<std::string>>;

/// Control characters are spelled out, so that a file cannot steer the terminal.
std::string printable(std::string_view text) {
  std::string shown;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const bool is_c1 =
        text[at] == '\xC2' && at + 1 < text.size() && static_cast<unsigned char>(text[at + 1]) < 0xA0;
    const auto byte = static_cast<unsigned char>(text[is_c1 ? ++at : at]);
    if (byte == '\n') {
      shown += "\\n";
    } else {
      shown += is_c1 || byte < ' ' || byte == 0x7F ? fmt::format("\\x{:02x}", byte) : std::string{text[at]};
    }
  }
  return shown;
}

void print_aligned(const TextRows& rows) {
  constexpr std::size_t widest = 60;
  std::vector<std::size_t> widths(rows.empty() ? 0 : rows[0].size());
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::clamp(row[i].size(), widths[i], widest);
  }
  for (const auto& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i)
      line += fmt::format("{:<{}}  ", printable(row[i]), widths[i]);
    fmt::print("{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

void print_table(const Dataset& dataset) {
  TextRows rows;
  for (const Batch& batch : dataset.batches()) {
    if (rows.empty()) rows.push_back(batch->schema()->field_names());
    const std::size_t first = rows.size();
    rows.resize(first + batch->num_rows());
    for (const datasets::Column& column : batch->columns()) {
      const auto cells = std::static_pointer_cast<arrow::StringArray>(datasets::to_text(column));
      for (std::int64_t row = 0; row < cells->length(); ++row)
        rows[first + row].push_back(cells->GetString(row));
    }
  }
  if (rows.empty()) fmt::print(stderr, "There are no rows to show.\n");
  print_aligned(rows);
}

int show_data(Arguments arguments) {
  std::optional<std::string> limit;
  bool json = false;
  Options parser{"data show", "Prints rows: the first 20 as a table, or all of them as JSON."};
  DataOptions data{parser};
  parser.optional("--limit", limit, "The most rows to print")
      .flag("--json", json, "One object per row, a line each");
  if (!parser.parse(arguments)) return 0;
  const std::uint64_t most = limit ? parse_count("--limit", *limit) : (json ? UINT64_MAX : 20);
  data.with_rows([&](Dataset& dataset) {
    dataset = dataset.settle().limit(most);
    // Rows and progress would write over each other.
    if (isatty(STDOUT_FILENO) != 0) dataset = dataset.with({.progress = false});
    if (!json) {
      print_table(dataset);
      return;
    }
    for (const Batch& batch : dataset.batches({.batch_size = 4096}))
      fmt::print("{}", datasets::to_json_lines(batch));
  });
  return 0;
}

int count_data(Arguments arguments) {
  bool json = false;
  Options parser{"data count", "Prints the number of rows."};
  DataOptions data{parser};
  parser.flag("--json", json, "The number alone, which is JSON either way");
  if (!parser.parse(arguments)) return 0;
  data.with_rows([](const Dataset& dataset) { fmt::print("{}\n", dataset.count()); });
  return 0;
}

int show_schema(Arguments arguments) {
  bool json = false;
  Options parser{"data schema", "Prints each column's name and final type."};
  DataOptions data{parser};
  parser.flag("--json", json, "A list of objects with a name and a type");
  if (!parser.parse(arguments)) return 0;
  datasets::Schema schema;
  data.with_rows([&](const Dataset& dataset) { schema = dataset.schema(); });
  TextRows rows;
  std::vector<std::string> objects;
  for (const auto& field : schema->fields()) {
    rows.push_back({field->name(), field->type()->ToString()});
    objects.push_back(fmt::format(R"({{"name":{},"type":{}}})", datasets::to_json(rows.back()[0]),
                                  datasets::to_json(rows.back()[1])));
  }
  if (json) {
    fmt::print("[{}]\n", fmt::join(objects, ","));
  } else {
    print_aligned(rows);
  }
  return 0;
}

int convert_data(Arguments arguments) {
  std::optional<std::string> format;
  std::optional<std::string> partition_by;
  datasets::WriteOptions options;
  Options parser{
      "data convert",
      "Writes the rows to the last FILE, which must be new: one file if it has a format's extension, "
      "and otherwise a folder. - is standard output."};
  DataOptions data{parser};
  parser
      .optional("--to", format,
                "parquet, arrow, csv, tsv or jsonl; by default parquet for a folder, and jsonl for -")
      .optional("--partition-by", partition_by,
                "Columns whose values name folders, such as year=2025/month=3")
      .flag("--resume", options.resume, "Go on from the finished parts of a write that was stopped")
      .flag("--verbatim", options.verbatim, "In CSV, put no ' before text that a spreadsheet would run");
  if (!parser.parse(arguments)) return 0;
  if (data.files.size() < 2)
    throw InvalidArgument{"convert needs the files to read, and then the one to write"};
  options.format = parse_format("--to", format);
  const std::string destination = data.files.back();
  data.files.pop_back();
  options.partition_by = parse_names(partition_by);
  if (partition_by && options.partition_by.empty()) throw InvalidArgument{"--partition-by names no column"};
  const bool is_binary =
      options.format == datasets::Format::Parquet || options.format == datasets::Format::Arrow;
  const bool to_terminal = destination == "-" && isatty(STDOUT_FILENO) != 0;
  if (is_binary && to_terminal)
    throw InvalidArgument{"that format is no text, and standard output is a terminal"};
  data.with_rows([&](Dataset& dataset) {
    if (to_terminal) dataset = dataset.with({.progress = false});
    const std::uint64_t rows = dataset.write(destination, options);
    if (options.resume) {
      fmt::print(stderr, "{} has all its {} rows\n", destination, rows);
    } else if (destination != "-") {
      fmt::print(stderr, "Wrote {} rows to {}\n", rows, destination);
    }
  });
  return 0;
}

}  // namespace

int run_data(Arguments arguments) {
  constexpr auto commands = std::to_array<Command>(
      {{"show", "Print rows", show_data},
       {"count", "Print the number of rows", count_data},
       {"schema", "Print the columns and their types", show_schema},
       {"convert", "Write the rows: filtered, sorted, or in another format", convert_data}});
  const std::string_view name = arguments.size() > 1 ? arguments[1] : "";
  const auto* command = std::ranges::find(commands, name, &Command::name);
  if (command != commands.end()) return command->run(arguments.subspan(1));
  if (name != "--help" && name != "-h")
    throw InvalidArgument{"`troupe data` needs show, count, schema or convert"};
  fmt::print("Usage: troupe data COMMAND FILE... [OPTION]...\n\nCommands:\n");
  for (const Command& each : commands) fmt::print("  {:<12}{}\n", each.name, each.summary);
  return 0;
}

}  // namespace troupe::cli
