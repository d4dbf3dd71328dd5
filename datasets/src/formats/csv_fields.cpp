#include "formats/csv_fields.hpp"

namespace troupe::datasets {

CsvFields::CsvFields(std::string_view text, const Layout& layout)
    : cells(layout.names.size()),
      text_{text},
      layout_{layout},
      marks_{text, {layout.delimiter, '\n', '\r', layout.quote}} {}

// Whatever follows the closing quote belongs to the cell too.
std::string_view CsvFields::quoted_cell(std::size_t open) {
  const char quote = layout_.quote;
  const auto is_quote = [&](std::size_t at) { return at < text_.size() && text_[at] == quote; };
  bool has_escapes = false;
  marks_.seek(open + 1);
  std::size_t close = marks_.next();
  for (; close < text_.size() && (!is_quote(close) || is_quote(close + 1)); close = marks_.next()) {
    if (!is_quote(close)) continue;
    has_escapes = true;
    marks_.next();
  }
  if (close == text_.size()) unclosed_quote = open;
  for (at_ = marks_.next(); is_quote(at_);) at_ = marks_.next();
  const std::string_view inside{text_.data() + open + 1, close - open - 1};
  if (!has_escapes && at_ <= close + 1) return inside;
  std::string& cell = unescaped_.emplace_back();
  cell.reserve(at_ - open);
  for (std::size_t from = 0; from < inside.size();) {
    const std::size_t to = std::min(inside.find(quote, from), inside.size());
    cell += inside.substr(from, to + 1 - from);
    from = to + 2;
  }
  if (at_ > close) cell += text_.substr(close + 1, at_ - close - 1);
  return cell;
}

// It works on copies of its members, which then stay in registers while cells are stored.
bool CsvFields::next_record() {
  if (at_ >= text_.size()) return false;
  const std::string_view text = text_;
  const auto byte_at = [text](std::size_t at) { return at < text.size() ? text[at] : '\n'; };
  const char quote = layout_.quote;
  const char delimiter = layout_.delimiter;
  const bool spaced = layout_.spaced;
  const std::span<std::string_view> room = cells;
  std::size_t begin = record_begin = at_;
  std::size_t count = 0;
  for (char mark = delimiter; mark == delimiter; ++count) {
    if (spaced && count > 0 && byte_at(begin) == ' ') ++begin;
    std::size_t end = marks_.next();
    std::string_view cell;
    if (byte_at(begin) != quote) {
      while (byte_at(end) == quote) end = marks_.next();
      cell = {end > begin ? text.data() + begin : nullptr, end - begin};
    } else {
      const std::size_t close = marks_.next();
      end = marks_.next();
      cell = {text.data() + begin + 1, close - begin - 1};
      if (byte_at(close) != quote || end != close + 1 || byte_at(end) == quote) {
        cell = quoted_cell(begin);
        end = at_;
      }
    }
    if (count < room.size()) room[count] = cell;
    mark = byte_at(end);
    begin = end + 1;
  }
  if (begin < text.size() && text[begin] == '\n' && text[begin - 1] == '\r') begin = marks_.next() + 1;
  at_ = begin;
  field_count = count;
  return true;
}

}  // namespace troupe::datasets
