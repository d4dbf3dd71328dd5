#include "formats/csv_fields.hpp"

namespace troupe::datasets {

CsvFields::CsvFields(std::string_view text, const Layout& layout)
    : text_{text}, layout_{layout}, marks_{text, {layout.delimiter, '\n', '\r', layout.quote}} {}

/// From a mark on, past any quotes, which are ordinary text here.
inline std::size_t CsvFields::field_end(std::size_t place) {
  while (place < text_.size() && text_[place] == layout_.quote) place = marks_.next();
  return place;
}

/// The field opens at `at_`. Whatever follows its closing quote belongs to the cell too.
std::string_view CsvFields::quoted_cell(std::size_t& end) {
  const char quote = layout_.quote;
  bool has_escapes = false;
  std::size_t close = marks_.next();
  for (; close < text_.size(); close = marks_.next()) {
    if (text_[close] != quote) continue;
    if (close + 1 == text_.size() || text_[close + 1] != quote) break;
    has_escapes = true;
    marks_.next();
  }
  if (close == text_.size()) unclosed_quote = at_;
  end = field_end(marks_.next());
  const std::string_view inside{text_.data() + at_ + 1, close - at_ - 1};
  if (!has_escapes && end <= close + 1) return inside;
  std::string& cell = unescaped_.emplace_back();
  cell.reserve(end - at_);
  for (std::size_t from = 0; from < inside.size();) {
    const std::size_t to = std::min(inside.find(quote, from), inside.size());
    cell += inside.substr(from, to + 1 - from);
    from = to + 2;
  }
  if (end > close) cell += text_.substr(close + 1, end - close - 1);
  return cell;
}

bool CsvFields::next_record(std::size_t most) {
  if (at_ >= text_.size()) return false;
  record_begin = at_;
  cells.clear();
  field_count = 0;
  for (bool more = true; more;) {
    if (layout_.spaced && field_count > 0 && text_.substr(at_).starts_with(' ')) ++at_;
    std::size_t end = marks_.next();
    std::string_view cell;
    if (end == at_ && end < text_.size() && text_[end] == layout_.quote) {
      cell = quoted_cell(end);
    } else if (end = field_end(end); end > at_) {
      cell = {text_.data() + at_, end - at_};
    }
    if (field_count++ < most) cells.push_back(cell);
    at_ = end + 1;
    more = end < text_.size() && text_[end] == layout_.delimiter;
  }
  if (at_ < text_.size() && text_[at_] == '\n' && text_[at_ - 1] == '\r') at_ = marks_.next() + 1;
  return true;
}

}  // namespace troupe::datasets
