// Works out a CSV file's delimiter and header from its first records.

#include <troupe/runtime/error.hpp>

#include "formats/cells.hpp"
#include "formats/paths.hpp"
#include "formats/records.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

namespace troupe::datasets {
namespace {

constexpr std::size_t most_csv_columns = 100'000;

struct HeadRecord {
  std::vector<std::string> cells;
  std::size_t end = 0;
  bool spaced = true;  ///< A space follows each delimiter.

  [[nodiscard]] std::size_t filled() const { return cells.size() - std::ranges::count(cells, ""); }
  [[nodiscard]] bool has_number() const { return std::ranges::any_of(cells, looks_like_number); }
};

/// Where the quoted field that opens at `open` ends, or npos if it does not.
std::size_t quoted_field_end(std::string_view text, std::size_t open, char quote) {
  for (std::size_t at = open + 1; (at = text.find(quote, at)) != std::string_view::npos; at += 2) {
    if (at + 1 == text.size() || text[at + 1] != quote) return at + 1;
  }
  return std::string_view::npos;
}

std::string unquoted_cell(std::string_view field, char quote) {
  if (field.size() < 2 || field.front() != quote || field.back() != quote) return std::string{field};
  field = trimmed(field.substr(1, field.size() - 2));
  std::string cell;
  for (std::size_t at = 0; at < field.size(); ++at) {
    cell += field[at];
    if (field[at] == quote && field.substr(at + 1).starts_with(quote)) ++at;
  }
  return cell;
}

/// The first records from `at` on that are not blank, with their cells trimmed. One that is past the limit
/// keeps only enough cells to show it.
std::vector<HeadRecord> head_records(std::string_view text, std::size_t at, char delimiter, char quote) {
  const std::string ends{delimiter, '\n'};
  std::vector<HeadRecord> records;
  HeadRecord record;
  while (at <= text.size() && records.size() < 100) {
    if (!record.cells.empty()) {
      const bool has_space = text.substr(at).starts_with(' ') && delimiter != ' ';
      record.spaced = record.spaced && has_space;
      if (has_space && record.spaced) ++at;
    }
    const std::size_t closed = at < text.size() && text[at] == quote ? quoted_field_end(text, at, quote) : at;
    const std::size_t end = std::min(text.find_first_of(ends, closed), text.size());
    if (record.cells.size() <= most_csv_columns)
      record.cells.push_back(unquoted_cell(trimmed(text.substr(at, end - at)), quote));
    at = end + 1;
    if (end < text.size() && text[end] == delimiter) continue;
    record.end = std::min(at, text.size());
    if (record.filled() > 0) records.push_back(record);
    record = {};
  }
  return records;
}

/// How the head reads with one delimiter.
struct HeadReading {
  char delimiter = ',';
  std::vector<HeadRecord> records;
  std::size_t header = 0;
  std::size_t agreeing = 0;  ///< Records as wide as the header, if that has several cells.

  [[nodiscard]] std::size_t width() const { return records.empty() ? 0 : records[header].cells.size(); }
};

/// What lies above the first full record is a title, if it is sparse or that record reads as a header.
std::size_t find_header(const std::vector<HeadRecord>& records) {
  std::map<std::size_t, std::size_t> counts;
  for (const HeadRecord& record : records) ++counts[record.cells.size()];
  const std::size_t width = std::ranges::max_element(counts, {}, [](auto& entry) {
                              return std::pair{entry.second, entry.first};
                            })->first;
  std::size_t fullest = 0;
  for (const HeadRecord& record : records) fullest = std::max(fullest, std::min(record.filled(), width));
  const auto is_full = [&](const HeadRecord& record) {
    const std::size_t unnamed_index = record.cells[0].empty() ? 1 : 0;
    return record.cells.size() == width && 2 * (record.filled() + unnamed_index) > fullest;
  };
  const auto header = std::ranges::find_if(records, is_full);
  if (header == records.end()) return 0;
  const bool sparse =
      std::all_of(records.begin(), header, [&](auto& above) { return 2 * above.filled() < fullest; });
  const bool short_above =
      std::all_of(records.begin(), header, [&](auto& above) { return 2 * above.filled() <= fullest; });
  const bool starts_with_name = !looks_like_number(header->cells[0]);
  const bool is_title = (sparse && starts_with_name) || (short_above && !header->has_number());
  return is_title ? header - records.begin() : 0;
}

HeadReading read_head(std::string_view text, std::size_t at, char delimiter, const Dialect& dialect) {
  HeadReading head{delimiter, head_records(text, at, delimiter, dialect.quote.value_or('"'))};
  if (head.records.empty()) return head;
  if (!dialect.skip_lines && dialect.names.empty()) head.header = find_header(head.records);
  if (head.width() > 1) {
    head.agreeing =
        std::ranges::count(head.records, head.width(), [](auto& record) { return record.cells.size(); });
  }
  // A few stray delimiters in a single column make no table.
  if (head.header > 0 && 2 * head.agreeing < head.records.size() - head.header)
    head.header = head.agreeing = 0;
  return head;
}

/// One column's 2,5 shows what another's 12.000 means. A point shows as much only between commas.
std::optional<char> decimal_shown(const HeadReading& head) {
  std::set<char> marks;
  for (const HeadRecord& record : head.records) {
    for (const std::string& cell : record.cells) {
      const std::size_t mark = cell.find_last_of(".,");
      if (mark == std::string::npos || !looks_like_number(cell)) continue;
      const std::size_t digits_after = cell.size() - mark - 1;
      if (cell.find(cell[mark]) == mark && digits_after != 0 && digits_after != 3) marks.insert(cell[mark]);
    }
  }
  if (marks.size() != 1 || (marks.contains('.') && head.delimiter != ',')) return std::nullopt;
  return *marks.begin();
}

void make_distinct(std::vector<std::string>& names) {
  std::map<std::string, int> copies;  // Of each name that is taken.
  for (std::string& name : names) {
    const std::string stem = name;
    while (!name.empty() && !copies.emplace(name, 1).second)
      name = fmt::format("{}_{}", stem, ++copies[stem]);
  }
}

}  // namespace

Layout csv_layout(const FileFragment& file, const Dialect& dialect) {
  RecordChunks chunks{file, 1U << 16U};
  std::string text;
  std::uint64_t lines = 0;
  for (std::uint64_t filled_lines = 0; filled_lines < 200 && text.size() < 4U << 20U;) {
    const auto chunk = chunks.next();
    if (!chunk) break;
    text += *chunk;
    for_each_line(*chunk, [&](std::string_view line, std::size_t /*offset*/) {
      if (++lines > dialect.skip_lines.value_or(0) &&
          line.find_first_not_of(" \t,;|") != std::string_view::npos)
        ++filled_lines;
    });
  }
  std::string candidates = file.format == Format::Tsv ? "\t;,|" : ",;\t|";
  std::size_t start = 0;
  for (std::uint64_t line = 0; line < dialect.skip_lines.value_or(0) && start < text.size(); ++line) {
    start = std::min(text.find('\n', start), text.size() - 1) + 1;
  }
  if (start == 0 && text.starts_with("sep=") && text.find('\n') == 5) {  // Excel's hint.
    candidates = text.substr(4, 1);
    start = 6;
  }
  if (dialect.delimiter) candidates = std::string{*dialect.delimiter};

  HeadReading best = read_head(text, start, candidates[0], dialect);
  for (const char delimiter : candidates.substr(1)) {
    HeadReading other = read_head(text, start, delimiter, dialect);
    const bool better =
        other.agreeing > best.agreeing ||
        (other.agreeing == best.agreeing && other.agreeing > 0 && other.width() > best.width());
    if (better) best = std::move(other);
  }
  // What is skipped, or blank, may fill all that was read of a file that goes on.
  if (best.records.empty() && !chunks.next().value_or("").empty()) {
    throw LimitExceeded{file.path + " has no row within the limit of 4 MiB from its start; see --skip-lines"};
  }
  Layout layout{best.delimiter, dialect.quote.value_or('"'), dialect.names, start,
                best.header,    decimal_shown(best)};
  if (layout.names.empty() && !best.records.empty()) {
    layout.names = best.records[best.header].cells;
    layout.preamble_bytes = best.records[best.header].end;
    layout.spaced = best.records[best.header].spaced && layout.names.size() > 1 && !dialect.keep_spaces;
  }
  if (layout.names.size() > most_csv_columns)
    throw LimitExceeded{fmt::format("{} has more than the limit of {} columns", file.path, most_csv_columns)};
  make_distinct(layout.names);
  return layout;
}

}  // namespace troupe::datasets
