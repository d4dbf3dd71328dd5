#pragma once

// Cuts CSV into cells that stay where they lie. Arrow's parser copies them a byte at a time, which took
// longer than all the rest of a read.

#include "formats/byte_finder.hpp"
#include "formats/fragment.hpp"

#include <deque>

namespace troupe::datasets {

/// A quote counts only at the start of a field, and within the quotes two stand for one. Lines may end in LF,
/// CR LF or CR.
class CsvFields {
 public:
  CsvFields(std::string_view text, const Layout& layout);

  /// Reads the next record, and returns false if there is none.
  bool next_record();

  /// One for each of the layout's names, from the latest record, but valid for as long as this and the text
  /// are. A field without any text or quotes has no `data()`.
  std::vector<std::string_view> cells;
  std::size_t field_count = 0;
  std::size_t record_begin = 0;
  std::optional<std::size_t> unclosed_quote;

  [[nodiscard]] std::string_view record_text() const {
    return text_.substr(record_begin, at_ - record_begin);
  }

 private:
  /// For a field that has more to it than two quotes. It leaves `at_` at the field's end.
  std::string_view quoted_cell(std::size_t open);

  std::string_view text_;
  const Layout& layout_;
  ByteFinder marks_;
  std::size_t at_ = 0;
  std::deque<std::string> unescaped_;
};

}  // namespace troupe::datasets
