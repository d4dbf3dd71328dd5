#include "formats/json_list.hpp"

#include <troupe/runtime/error.hpp>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

namespace troupe::datasets {

bool holds_json_list(Part file) {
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
         !nlohmann::json::accept(head.substr(0, line_end));
}

bool JsonListText::next_object() {
  const int_type separator = peek();
  sbumpc();
  if (separator == ']' || (objects_ == 0 && peek() == ']')) {
    if (objects_ == 0) sbumpc();
    if (peek() != traits_type::eof()) refuse("there is more text after the end of the JSON list");
    return false;
  }
  if (separator == traits_type::eof()) refuse("the JSON list has no closing ]");
  if (separator != (objects_ == 0 ? '[' : ','))
    refuse(fmt::format("a comma must follow row {} of the JSON list", objects_));
  if (peek() == ']') refuse("JSON allows no comma after the last row of a list");
  ++objects_;
  if (peek() != '{') refuse(fmt::format("row {} of the JSON list is no object", objects_));
  object_begin_ = position();
  return true;
}

void JsonListText::refuse(const std::string& fault) const {
  throw InvalidData{fmt::format("{}: {}", chunks_.place_of(gptr() - eback()), fault)};
}

JsonListText::int_type JsonListText::underflow() {
  if (position() - object_begin_ > longest_record) {
    throw LimitExceeded{fmt::format("{}: a row is past the limit of {} MiB",
                                    chunks_.place_of(gptr() - eback()), longest_record >> 20U)};
  }
  const std::optional<std::string_view> chunk = chunks_.next();
  if (!chunk) return traits_type::eof();
  earlier_chunks_ = position();
  char* begin = const_cast<char*>(chunk->data());  // A streambuf that is only read never writes.
  setg(begin, begin, begin + chunk->size());
  return chunk->empty() ? traits_type::eof() : traits_type::to_int_type(*begin);
}

JsonListText::int_type JsonListText::peek() {
  while (sgetc() == ' ' || sgetc() == '\t' || sgetc() == '\n') sbumpc();
  return sgetc();
}

}  // namespace troupe::datasets
