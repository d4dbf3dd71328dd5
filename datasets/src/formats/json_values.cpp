#include "formats/json_values.hpp"

#include "formats/json_list.hpp"
#include "formats/render.hpp"

#include <fmt/core.h>
#include <rapidjson/reader.h>

#include <algorithm>
#include <array>
#include <utility>

namespace troupe::datasets {
namespace {

constexpr std::size_t deepest_json = 48;

/// RapidJSON lets the second half of a surrogate pair pass alone, which is no UTF-8.
bool has_lone_surrogate(std::string_view text) {
  for (std::size_t at = 0; (at = text.find('\xED', at)) != std::string_view::npos;) {
    if (static_cast<unsigned char>(text[++at]) >= 0xA0) return true;
  }
  return false;
}

}  // namespace

/// Receives RapidJSON's events for one value.
// NOLINTBEGIN(readability-identifier-naming, bugprone-derived-method-shadowing-base-method)
class JsonDocuments::Handler : public rapidjson::BaseReaderHandler<> {
 public:
  using Kind = JsonValue::Kind;

  explicit Handler(JsonDocuments& documents) : documents_{documents}, values_{documents.values_} {}

  bool Null() { return add(Kind::Null, "null"); }
  bool Bool(bool value) { return add(Kind::Bool, value ? "true" : "false"); }
  bool RawNumber(const char* letters, rapidjson::SizeType length, bool is_copy) {
    const std::string_view text = lasting(letters, length, is_copy);
    if (text.back() > '9')
      return (text == "NaN" || text == "Infinity" || text == "-Infinity") && add(Kind::Real, text);
    const bool is_whole =
        std::ranges::all_of(text, [](char letter) { return letter <= '9' && letter != '.'; });
    return add(is_whole ? Kind::Integer : Kind::Real, text);
  }
  bool String(const char* letters, rapidjson::SizeType length, bool is_copy) {
    const std::string_view text = lasting(letters, length, is_copy);
    return !has_lone_surrogate(text) && add(Kind::String, text);
  }
  bool Key(const char* letters, rapidjson::SizeType length, bool is_copy) {
    key_ = lasting(letters, length, is_copy);
    return !has_lone_surrogate(key_);
  }
  bool StartObject() { return open(Kind::Object); }
  bool StartArray() { return open(Kind::List); }
  bool EndObject(rapidjson::SizeType /*members*/) { return close(); }
  bool EndArray(rapidjson::SizeType /*items*/) { return close(); }

  [[nodiscard]] bool too_deep() const { return depth_ > deepest_json; }

 private:
  std::string_view lasting(const char* letters, std::size_t length, bool is_copy) {
    return {is_copy ? documents_.keep({letters, length}) : letters, length};
  }
  bool add(Kind kind, std::string_view text) {
    values_.push_back({kind, 1, std::exchange(key_, {}), text});
    return true;
  }
  bool open(Kind kind) {
    open_.at(depth_++) = values_.size();
    return !too_deep() && add(kind, {});
  }
  bool close() {
    const std::size_t start = open_.at(--depth_);
    values_[start].size = static_cast<std::uint32_t>(values_.size() - start);
    return true;
  }

  JsonDocuments& documents_;
  std::vector<JsonValue>& values_;
  std::array<std::size_t, deepest_json + 1> open_{};
  std::size_t depth_ = 0;
  std::string_view key_;
};
// NOLINTEND(readability-identifier-naming, bugprone-derived-method-shadowing-base-method)

void JsonValue::append_to(std::string& json) const {
  if (kind == Kind::String) {
    append_json_string(json, text);
    return;
  }
  if (kind != Kind::List && kind != Kind::Object) {
    json += text;
    return;
  }
  json += kind == Kind::List ? '[' : '{';
  for_each_child([&](const JsonValue& child) {
    if (&child != this + 1) json += ',';
    if (kind == Kind::Object) append_json_key(json, child.key);
    child.append_to(json);
  });
  json += kind == Kind::List ? ']' : '}';
}

template <unsigned Flags, class Stream>
std::optional<std::string> JsonDocuments::parse(Stream& stream) {
  constexpr unsigned flags = Flags | rapidjson::kParseNumbersAsStringsFlag | rapidjson::kParseNanAndInfFlag;
  const std::size_t before = values_.size();
  Handler handler{*this};
  const rapidjson::ParseResult result = rapidjson::Reader{}.Parse<flags>(stream, handler);
  if (!result.IsError()) return std::nullopt;
  values_.resize(before);
  if (handler.too_deep()) return fmt::format("it is nested past the limit of {}", deepest_json);
  return fmt::format("the JSON is broken at character {}", result.Offset() + 1);
}

char* JsonDocuments::keep(std::string_view text) {
  auto* copy = static_cast<char*>(texts_.allocate(text.size() + 1, 1));
  *std::ranges::copy(text, copy).out = '\0';
  return copy;
}

std::optional<std::string> JsonDocuments::add(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) return "the JSON holds a zero byte";
  rapidjson::InsituStringStream stream{keep(text)};
  return parse<rapidjson::kParseInsituFlag>(stream);
}

std::optional<std::string> JsonDocuments::add(JsonListText& list) {
  return parse<rapidjson::kParseStopWhenDoneFlag>(list);
}

std::optional<std::string> JsonDocuments::add_object(std::string_view text) {
  const std::size_t before = values_.size();
  if (auto fault = add(text)) return fault;
  if (values_[before].kind == JsonValue::Kind::Object) return std::nullopt;
  values_.resize(before);
  return "this is no object";
}

std::vector<const JsonValue*> JsonDocuments::roots() const {
  std::vector<const JsonValue*> roots;
  for (std::size_t at = 0; at < values_.size(); at += values_[at].size) roots.push_back(&values_[at]);
  return roots;
}

void JsonDocuments::clear() {
  values_.clear();
  texts_.release();
}

}  // namespace troupe::datasets
