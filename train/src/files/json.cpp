#include "files/json.hpp"

#include <algorithm>

namespace troupe::train {
namespace {

/// Where the string or comment that begins at `at` has its last byte. Anything else ends where it begins.
std::size_t end_of_literal(std::string_view text, std::size_t at) {
  if (text[at] == '"') {
    for (++at; at < text.size() && text[at] != '"'; ++at) at += text[at] == '\\' ? 1 : 0;
  } else if (text.substr(at, 2) == "//") {
    at = text.find_first_of(std::string_view{"\n\r\0", 3}, at);
  } else if (text.substr(at, 2) == "/*") {
    at = std::min(text.find("*/", at + 2), text.size()) + 1;
  }
  return std::min(at, text.size());
}

}  // namespace

JsonNesting measure_nesting(std::string_view text) {
  JsonNesting nesting;
  std::ptrdiff_t depth = 0;
  for (std::size_t at = 0; at < text.size() && !nesting.too_deep; at = end_of_literal(text, at) + 1) {
    if (text[at] == '{' && depth == 1) ++nesting.inner_objects;
    if (text[at] == '[' || text[at] == '{') nesting.too_deep = ++depth > deepest_json_nesting;
    if (text[at] == ']' || text[at] == '}') --depth;
  }
  return nesting;
}

Json JsonField::parse(std::string_view text, const std::string& file) {
  if (measure_nesting(text).too_deep)
    throw InvalidData{file + " is nested more than " + std::to_string(deepest_json_nesting) + " deep"};
  Json root;
  try {
    root = Json::parse(text, nullptr, true, /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    throw InvalidData{file + " is not valid JSON:" + std::string{message.substr(message.find(']') + 1, 200)}};
  }
  if (!root.is_object()) throw InvalidData{file + " must hold a JSON object"};
  return root;
}

JsonField JsonField::inner(const Json& value, std::string_view step) const {
  JsonField field = *this;
  field.value_ = &value;
  field.where_ += step;
  return field;
}

JsonField JsonField::member(const Json& value, const std::string& key) const {
  constexpr std::size_t longest_shown_key = 200;  // Everything within the value gets a copy.
  return inner(value, (where_.ends_with(':') ? " " : ".") + key.substr(0, longest_shown_key));
}

std::string JsonField::described() const {
  constexpr std::size_t most_shown = 60;
  const std::string shown = value_->dump(-1, ' ', true);
  return where_ + " is " + (shown.size() > most_shown ? shown.substr(0, most_shown) + "..." : shown);
}

void JsonField::refuse(std::string_view wanted) const {
  throw InvalidData{described() + "; it must be " + std::string{wanted}};
}

bool JsonField::has(const std::string& key) const {
  return value_->contains(key) && !(*value_)[key].is_null();
}

JsonField JsonField::operator[](const std::string& key) const {
  if (!value_->is_object()) refuse("an object");
  if (!value_->contains(key)) throw InvalidData{member(*value_, key).where_ + " is missing"};
  return member((*value_)[key], key);
}

std::vector<JsonField> JsonField::items() const {
  if (!value_->is_array()) refuse("a list");
  std::vector<JsonField> fields;
  for (const Json& item : *value_) fields.push_back(inner(item, "[" + std::to_string(fields.size()) + "]"));
  return fields;
}

std::vector<std::pair<std::string, JsonField>> JsonField::members() const {
  if (!value_->is_object()) refuse("an object");
  std::vector<std::pair<std::string, JsonField>> fields;
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>())
    fields.emplace_back(key, member(value, key));
  return fields;
}

std::uint64_t JsonField::count() const {
  if (value_->is_number_unsigned()) return value_->get<std::uint64_t>();
  const double real = value_->is_number_float() ? value_->get<double>() : -1;  // Such as 12.0.
  if (real < 0 || real > 1e15 || real != std::floor(real)) refuse("a whole number, not negative");
  return static_cast<std::uint64_t>(real);
}

std::vector<std::size_t> JsonField::counts() const {
  if (!value_->is_array()) refuse("a list");
  std::vector<std::size_t> values;
  for (const Json& item : *value_)
    values.push_back(inner(item, "[" + std::to_string(values.size()) + "]").count());
  return values;
}

double JsonField::number() const {
  if (!value_->is_number()) refuse("a number");
  return value_->get<double>();
}

bool JsonField::flag() const {
  if (!value_->is_boolean()) refuse("true or false");
  return value_->get<bool>();
}

const std::string& JsonField::text() const {
  if (!value_->is_string()) refuse("a string");
  return value_->get_ref<const std::string&>();
}

void JsonField::only_supports(const std::string& key, const Json& supported) const {
  if (has(key) && (*value_)[key] != supported) {
    throw Unsupported{(*this)[key].described() + "; only " + supported.dump() + " is supported"};
  }
}

}  // namespace troupe::train
