// Common spellings of dates. Arrow checks and converts them once they are in ISO 8601.

#include "formats/cells.hpp"
#include "formats/paths.hpp"
#include "types.hpp"

#include <arrow/array/builder_binary.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>

namespace troupe::datasets {
namespace {

/// A number or a month's name.
struct DateField {
  int value = 0;
  std::size_t digits = 0;  ///< 0 for a name.
};

struct SpelledDate {
  std::array<DateField, 3> fields;
  bool dotted = false;
  std::string_view time;

  /// Whether the spelling leaves open which of the first two fields is the day.
  [[nodiscard]] bool is_open() const { return fields[0].digits % 4 != 0 && fields[1].digits != 0; }
};

std::optional<DateField> take_date_field(std::string_view& text) {
  constexpr std::array<std::string_view, 12> months{"january",   "february", "march",    "april",
                                                    "may",       "june",     "july",     "august",
                                                    "september", "october",  "november", "december"};
  const std::string_view word = text.substr(0, text.find_first_of(" ,./-T"));
  DateField field{.digits = word.size()};
  const bool is_number = !word.empty() && word.size() <= 4 &&
                         std::from_chars(word.begin(), word.end(), field.value).ptr == word.end();
  if (is_number) {
    text.remove_prefix(word.size());
    return field;
  }
  const std::string name = lower_case(text.substr(0, std::min<std::size_t>(text.find_first_of(" ,./-"), 10)));
  const auto* month = std::ranges::find_if(months, [&](auto full) { return full.starts_with(name); });
  if (name.size() < 3 || month == months.end()) return std::nullopt;
  text.remove_prefix(name.size());
  return DateField{static_cast<int>(month - months.begin()) + 1};
}

std::optional<SpelledDate> spelled_date(std::string_view text) {
  SpelledDate date;
  for (DateField& field : date.fields) {
    if (&field != date.fields.data()) {
      date.dotted = text.starts_with('.');
      text.remove_prefix(std::min(text.find_first_not_of(" ,./-"), text.size()));
    }
    const auto taken = take_date_field(text);
    if (!taken) return std::nullopt;
    field = *taken;
  }
  if ((date.fields[0].digits == 4) == (date.fields[2].digits == 4)) return std::nullopt;
  date.time = text.substr(std::min(text.find_first_not_of(" ,T"), text.size()));
  return date;
}

/// Pads the hour, and takes in AM or PM, and a zone that stands apart.
std::string iso_time(std::string_view time) {
  if (time.empty()) return {};
  int hour = -1;
  time = {std::from_chars(time.begin(), time.end(), hour).ptr, time.end()};
  if (!time.starts_with(':')) hour = -1;
  const std::string lower = lower_case(time);
  if (hour >= 1 && hour <= 12 && (lower.ends_with("am") || lower.ends_with("pm"))) {
    hour = hour % 12 + (lower.ends_with("pm") ? 12 : 0);
    time = trimmed(time.substr(0, time.size() - 2));
  }
  const std::size_t space = std::min(time.find(' '), time.size());
  const std::string_view zone = trimmed(time.substr(space));
  const bool is_offset = zone.find_first_of("+-") == 0;
  if (zone != "UTC" && !is_offset) return fmt::format("T{:02}{}", hour, time);
  return fmt::format("T{:02}{}{}", hour, time.substr(0, space), is_offset ? zone : "Z");
}

std::string iso_date(const SpelledDate& date, DateOrder order) {
  auto [day, month, year] = date.fields;
  if (day.digits == 4) {
    std::swap(day, year);
  } else if (day.digits == 0 || (date.is_open() && order == DateOrder::MonthFirst)) {
    std::swap(day, month);
  }
  return fmt::format("{:04}-{:02}-{:02}{}", year.value, month.value, day.value, iso_time(date.time));
}

/// The cells with their dates spelled as in ISO 8601, or null if one is no date or might be either of two.
Column iso_dates(Cells cells, std::optional<DateOrder> order) {
  std::vector<std::optional<SpelledDate>> dates;
  bool ambiguous = false;
  for (const std::string_view padded : cells) {
    const std::string_view cell = trimmed(padded);
    const auto& date = dates.emplace_back(spelled_date(cell));
    if (!date && !cell.empty()) return nullptr;
    if (!date || !date->is_open() || order) continue;
    if (date->fields[1].value > 12) order = DateOrder::MonthFirst;
    if (date->fields[0].value > 12 || (date->dotted && !order)) order = DateOrder::DayFirst;
    ambiguous = ambiguous || date->fields[0].value != date->fields[1].value;
  }
  if (ambiguous && !order) return nullptr;
  arrow::StringBuilder builder;
  for (const auto& date : dates) {
    must(date ? builder.Append(iso_date(*date, order.value_or(DateOrder::DayFirst))) : builder.AppendNull());
  }
  return must(builder.Finish());
}

Column parsed_by_arrow(const Column& texts, const Type& type) {
  // Arrow goes on to the end after a failure, and spells out each one.
  constexpr std::int64_t first_few = 16;
  return texts && cast_or_null(texts->Slice(0, first_few), type) ? cast_or_null(texts, type) : nullptr;
}

}  // namespace

bool looks_like_date(std::string_view cell) {
  const std::optional<SpelledDate> date = spelled_date(cell);
  return date && (date->time.empty() || date->time.substr(0, 3).find(':') != std::string_view::npos);
}

Column date_cells(Cells cells, const Type& type, std::optional<DateOrder> order) {
  const auto first = std::ranges::find_if_not(cells, &std::string_view::empty);
  if (first != cells.end() && !trimmed(*first).empty()) {
    // One cell shows whether the type can fit at all, and whether the dates are in ISO 8601 already.
    const Cells one{first, 1};
    if (parsed_by_arrow(text_cells(one, false), type)) {
      if (Column dates = parsed_by_arrow(text_cells(cells, false), type)) return dates;
    } else if (!parsed_by_arrow(iso_dates(one, order), type) && iso_dates(one, order)) {
      return nullptr;
    }
  }
  return parsed_by_arrow(iso_dates(cells, order), type);
}

}  // namespace troupe::datasets
