#include "chat/python_json.hpp"

#include <fmt/core.h>

namespace troupe::train {
namespace {

void append_python_json(std::string& text, const OrderedJson& value, std::size_t indent, std::size_t depth) {
  if (value.is_number_float()) {
    const std::string number = fmt::format("{}", value.get<double>());
    text += number.find_first_of(".e") == std::string::npos ? number + ".0" : number;
    return;
  }
  if (!value.is_structured() || value.empty()) {
    text += value.dump(-1, ' ', false, OrderedJson::error_handler_t::replace);
    return;
  }
  const auto start_line = [&](std::size_t level) {
    if (indent != 0) text.append("\n").append(level * indent, ' ');
  };
  text += value.is_object() ? '{' : '[';
  for (auto item = value.begin(); item != value.end(); ++item) {
    if (item != value.begin()) text += indent == 0 ? ", " : ",";
    start_line(depth + 1);
    if (value.is_object()) text.append(python_json(item.key())).append(": ");
    append_python_json(text, *item, indent, depth + 1);
  }
  start_line(depth);
  text += value.is_object() ? '}' : ']';
}

}  // namespace

std::string python_json(const OrderedJson& value, std::size_t indent) {
  std::string text;
  append_python_json(text, value, indent, 0);
  return text;
}

}  // namespace troupe::train
