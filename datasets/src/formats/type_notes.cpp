#include "formats/type_notes.hpp"

#include "formats/cells.hpp"
#include "formats/paths.hpp"
#include "formats/render.hpp"
#include "types.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace troupe::datasets {
namespace {

bool often_means_null(std::string_view cell) {
  constexpr auto words = std::to_array<std::string_view>(
      {"n/a", "na", "#n/a", "<na>", "null", "none", "nil", "\\n", "-", "--", "?", "."});
  return cell.size() <= 4 && std::ranges::count(words, lower_case(cell)) > 0;
}

/// Such as $12.50, 12,50 € or 5%.
bool is_number_with_unit(std::string_view cell) {
  return std::ranges::any_of(
      std::array<std::string_view, 5>{"$", "€", "£", "¥", "%"}, [&](std::string_view unit) {
        if (cell.starts_with(unit)) return reads_as_number(trimmed(cell.substr(unit.size())));
        return cell.ends_with(unit) && reads_as_number(trimmed(cell.substr(0, cell.size() - unit.size())));
      });
}

struct CellCensus {
  std::array<std::size_t, 4> counts{};  ///< By CellKind.

  void add(std::string_view cell) {
    if (cell.empty() || often_means_null(cell)) return;
    ++counts.at(static_cast<std::size_t>(is_number_with_unit(cell) ? CellKind::Number : kind_of_cell(cell)));
  }
  [[nodiscard]] CellKind commonest() const {
    return static_cast<CellKind>(std::ranges::max_element(counts) - counts.begin());
  }
};

/// A column that has many codes, such as 007, or is all long ids, is rightly text.
std::optional<TypeNote> note_on_unfit_numbers(Cells cells) {
  const auto is_unfit = [](std::string_view cell) {
    return !trimmed(cell).empty() && !fits_a_double(trimmed(cell));
  };
  const auto unfit = std::ranges::find_if(cells, is_unfit);
  if (unfit == cells.end()) return TypeNote{.kind = TypeNote::Mixed};
  const bool has_fraction = std::ranges::any_of(cells, [&](std::string_view cell) {
    return cell.find('.') != std::string_view::npos && !is_unfit(cell);
  });
  if (!has_fraction && 20 * std::ranges::count_if(cells, is_unfit) > std::ssize(cells)) return std::nullopt;
  return TypeNote{.kind = TypeNote::Unfit, .cell = std::string{unfit->substr(0, 80)}};
}

/// Of cells that all look like one kind.
std::optional<TypeNote> note_on_alike_cells(Cells cells, CellKind kind, const Dialect& dialect) {
  const std::string example{*std::ranges::find_if(cells, [](auto cell) { return !trimmed(cell).empty(); })};
  const Type alone = infer_cells(cells, arrow::null(), dialect)->type();
  if (!is_text_type(*alone)) return TypeNote{.kind = TypeNote::OtherType, .type = alone->ToString()};
  const auto reads_with = [&](const Dialect& given) {
    return !is_text_type(*infer_cells(cells, arrow::null(), given)->type());
  };
  if (kind == CellKind::Number) {
    if (dialect.decimal || !reads_with({.decimal = '.'})) return note_on_unfit_numbers(cells);
    return TypeNote{.kind = TypeNote::Ambiguous, .type = "--decimal", .cell = example};
  }
  if (!dialect.date_order && reads_with({.date_order = DateOrder::DayFirst}))
    return TypeNote{.kind = TypeNote::Ambiguous, .type = "--date-order", .cell = example};
  return TypeNote{.kind = TypeNote::Mixed};
}

Type without_null_meanings(const Type& type) {
  return changed_type(type, [](const Type& inner) {
    if (inner->id() != arrow::Type::STRUCT) return inner;
    arrow::FieldVector fields = inner->fields();
    for (Field& field : fields) field = field->RemoveMetadata();
    return with_fields(inner, fields);
  });
}

/// Whether some type would hold both, if a null and a missing key were the same.
bool fit_but_for_missing_keys(const Type& first, const Type& second) {
  const Type one = without_null_meanings(first);
  const Type other = without_null_meanings(second);
  const Type both = widen(one, other);
  return !falls_to_text(one, both) && !falls_to_text(other, both);
}

}  // namespace

std::optional<TypeNote> note_on_text(Cells cells, const Dialect& dialect) {
  constexpr std::size_t sample_size = 32;
  constexpr std::array<const char*, 4> kind_names{"text", "numbers", "dates", "truth values"};
  CellCensus sample;
  for (std::size_t i = 0; i < cells.size(); i += cells.size() / sample_size + 1)
    sample.add(trimmed(cells[i]));
  const CellKind kind = sample.commonest();
  if (kind == CellKind::Text) return std::nullopt;
  std::size_t fitting = 0;
  std::size_t strangers = 0;
  std::string_view misfit;
  for (const std::string_view padded : cells) {
    const std::string_view cell = trimmed(padded);
    if (cell.empty()) continue;
    if (kind_of_cell(cell) == kind) {
      ++fitting;
      continue;
    }
    if (kind == CellKind::Number && is_number_with_unit(cell))
      return TypeNote{.kind = TypeNote::Unfit, .cell = std::string{cell.substr(0, 80)}};
    if (misfit.empty()) misfit = cell;
    if (!often_means_null(cell)) ++strangers;
  }
  if (misfit.empty()) return note_on_alike_cells(cells, kind, dialect);
  if (strangers > std::max<std::size_t>(fitting / 4, 2)) return std::nullopt;
  return TypeNote{.kind = TypeNote::Misfit,
                  .type = kind_names.at(static_cast<std::size_t>(kind)),
                  .cell = std::string{misfit.substr(0, 80)}};
}

void TypeHistory::warn_once(const std::string& column, TypeNote::Kind kind, const std::string& warning) {
  if (warned_.emplace(column, kind).second && warn_) warn_(warning);
}

bool TypeHistory::has_warned_of_json(const std::string& column) const {
  return std::ranges::any_of(
      std::array{TypeNote::KeptAsJson, TypeNote::MixedJson, TypeNote::StoredJson, TypeNote::NullOrMissing},
      [&](TypeNote::Kind kind) { return warned_.contains({column, kind}); });
}

void TypeHistory::warn_of_two_types(const std::string& column, const std::string& type,
                                    const std::string& file, const std::string& other_file) {
  const bool one_file = file == other_file;
  const auto was_told = [&](TypeNote::Kind kind) { return warned_.contains({column, kind}); };
  if (has_warned_of_json(column) ||
      (one_file && (was_told(TypeNote::Misfit) || was_told(TypeNote::Unfit) || was_told(TypeNote::Mixed))))
    return;
  warn_once(column, TypeNote::OtherType,
            fmt::format("the column {0} is read as {5}, because it is {1} in {2} but not in {3}; "
                        "--type {4}=TYPE settles it",
                        to_json(column), type, file, one_file ? "all its rows" : other_file, column,
                        outcomes_.contains(column) ? outcomes_.at(column) : "text"));
}

void TypeHistory::take_note(const TypeNote& note, const std::string& file) {
  const std::string subject = fmt::format("{}: the column {}", file, to_json(note.column));
  const std::string option = fmt::format("--type {}=", note.column);
  const std::string cell = to_json(note.cell);
  std::string warning;
  switch (note.kind) {
    case TypeNote::OtherType: {
      const auto origin = origins_.find(note.column);
      warn_of_two_types(note.column, note.type, file, origin == origins_.end() ? file : origin->second);
      return;
    }
    case TypeNote::Misfit:
      warning = fmt::format(
          "{0} is read as text, because it has {1} among its {2}; --null {1} reads that as no value, and "
          "{3}string confirms the text",
          subject, cell, note.type, option);
      break;
    case TypeNote::Ambiguous:
      warning = fmt::format("{} is read as text, because {} can be read in two ways; {} settles it", subject,
                            cell, note.type);
      break;
    case TypeNote::Rounded:
      warning = fmt::format(
          "{0} is read as float64, which rounds {1}; {2}'decimal(DIGITS,SCALE)' keeps every digit, and "
          "{2}float64 confirms the rounding",
          subject, cell, option);
      break;
    case TypeNote::Unfit:
      warning =
          fmt::format("{} is read as text, because a number would not keep {} as it is; {}TYPE settles it",
                      subject, cell, option);
      break;
    case TypeNote::TimeAsText: {
      const TypeNote& first = first_times_.try_emplace(note.column, note).first->second;
      if (first.type == note.type) return;
      warning = fmt::format(
          "{0} has times that are spelled in two ways, such as {1} and {2}, and JSON keeps them as text; "
          "{3}timestamptz or {3}timestamp compares them as times",
          subject, to_json(first.cell), cell, option);
      break;
    }
    case TypeNote::Mixed:
      warning =
          fmt::format("{} is read as text, because its values fit no one type; --null or {}TYPE settles it",
                      subject, option);
      break;
    case TypeNote::MixedJson:
      warning = fmt::format(
          "{} has values that fit no one type, so they are read as text; ReadOptions::keep_json keeps them "
          "as JSON",
          subject);
      break;
    case TypeNote::StoredJson:
      warning = fmt::format(
          "{} has values of the type json, and they are read as text; ReadOptions::keep_json keeps them as "
          "JSON",
          subject);
      break;
    case TypeNote::NullOrMissing:
      warning = fmt::format(
          "{} has a key that is null in some objects and missing from others, so that key is kept as JSON; "
          "{}json keeps the whole column as JSON",
          subject, option);
      break;
    case TypeNote::JsonAsBefore:
      if (!has_warned_of_json(note.column)) take_note({TypeNote::KeptAsJson, note.column}, file);
      return;
    case TypeNote::KeptAsJson:
      warning =
          fmt::format("{} has values that fit no one type, so they are kept as JSON; {}json confirms that",
                      subject, option);
      break;
  }
  warn_once(note.column, note.kind, warning);
}

Schema TypeHistory::widen_by(const Schema& min_schema, const Schema& seen, const std::string& file) {
  const Schema wider = widen(min_schema, seen);
  if (!seen || wider == min_schema) return wider;
  for (const Field& field : seen->fields()) {
    const std::string& name = field->name();
    const Type before = type_in(min_schema, name);
    const Type after = type_in(wider, name);
    std::string& origin = origins_.try_emplace(name, file).first->second;
    if (is_json(*after) || arrow::is_binary(after->id()))
      outcomes_[name] = is_json(*after) ? "JSON" : "bytes";
    const bool earlier_rows_fall = falls_to_text(before, after);
    const bool new_rows_fall = falls_to_text(field->type(), after);
    if ((earlier_rows_fall || new_rows_fall) && fit_but_for_missing_keys(before, field->type())) {
      take_note({TypeNote::NullOrMissing, name}, file);
    } else if (earlier_rows_fall) {
      warn_of_two_types(name, before->ToString(), origin, file);
    } else if (new_rows_fall) {
      warn_of_two_types(name, field->type()->ToString(), file, origin);
    }
    if (!before->Equals(after)) origin = file;
  }
  return wider;
}

}  // namespace troupe::datasets
