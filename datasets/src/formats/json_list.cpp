#include "formats/json_list.hpp"

#include <troupe/runtime/error.hpp>

#include "formats/json_values.hpp"

#include <fmt/core.h>

namespace troupe::datasets {

bool holds_json_list(FileFragment file) {
  constexpr std::string_view space = " \t\n";
  file.layout.json_list = true;  // So that the chunk need not hold a whole line.
  RecordChunks chunks{std::move(file), 1U << 16U};
  std::string_view head = chunks.next().value_or("");
  head.remove_prefix(std::min(head.find_first_not_of(space), head.size()));
  if (!head.starts_with('[')) return false;
  const std::size_t first = head.find_first_not_of(space, 1);
  if (first == std::string_view::npos || (head[first] != '{' && head[first] != ']')) return false;
  // A whole list on the first of several lines is a bad row of JSON Lines.
  const std::size_t line_end = head.find('\n');
  return head.find_first_not_of(space, line_end) == std::string_view::npos ||
         JsonDocuments{}.add(head.substr(0, line_end)).has_value();
}

bool JsonListText::next_object() {
  const char separator = peek_past_space();
  Take();
  if (separator == ']' || (objects_ == 0 && peek_past_space() == ']')) {
    if (objects_ == 0) Take();
    if (peek_past_space() != '\0') refuse("there is more text after the end of the JSON list");
    return false;
  }
  if (separator == '\0') refuse("the JSON list has no closing ]");
  if (separator != (objects_ == 0 ? '[' : ','))
    refuse(fmt::format("a comma must follow row {} of the JSON list", objects_));
  if (peek_past_space() == ']') refuse("JSON allows no comma after the last row of a list");
  ++objects_;
  if (peek_past_space() != '{') refuse(fmt::format("row {} of the JSON list is no object", objects_));
  object_begin_ = position();
  return true;
}

void JsonListText::refuse(const std::string& fault) const {
  throw InvalidData{fmt::format("{}: {}", chunks_.place_of(at_), fault)};
}

bool JsonListText::next_chunk() {
  if (position() - object_begin_ > longest_record) {
    throw LimitExceeded{
        fmt::format("{}: a row is past the limit of {} MiB", chunks_.place_of(at_), longest_record >> 20U)};
  }
  const std::optional<std::string_view> chunk = chunks_.next();
  if (!chunk) return false;
  earlier_chunks_ += std::exchange(at_, 0);
  chunk_ = *chunk;
  return !chunk_.empty();
}

char JsonListText::peek_past_space() {
  while (Peek() == ' ' || Peek() == '\t' || Peek() == '\n') Take();
  return Peek();
}

}  // namespace troupe::datasets
