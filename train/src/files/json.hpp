#pragma once

#include <troupe/runtime/error.hpp>

#include <nlohmann/json.hpp>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::train {

using Json = nlohmann::json;

inline constexpr int deepest_json_nesting = 64;

/// A JSON text's nesting, measured before it is parsed. Deep nesting would overflow the stack when a Json is
/// copied, compared or printed. And each object takes far more memory than its text.
struct JsonNesting {
  bool too_deep = false;
  std::size_t inner_objects = 0;  ///< Directly within the outermost value.
};

[[nodiscard]] JsonNesting measure_nesting(std::string_view text);

/// A value within a JSON file that someone else may have written. The Json must outlive it.
/// What is missing or of another type throws InvalidData, naming file and key.
class JsonField {
 public:
  /// Throws InvalidData unless `text` is a JSON object of modest depth.
  [[nodiscard]] static Json parse(std::string_view text, const std::string& file);

  JsonField(const Json& root, std::string file) : value_{&root}, where_{std::move(file) + ":"} {}

  /// Whether the key is there and not null.
  [[nodiscard]] bool has(const std::string& key) const;
  [[nodiscard]] JsonField operator[](const std::string& key) const;
  [[nodiscard]] std::vector<JsonField> items() const;
  [[nodiscard]] std::vector<std::pair<std::string, JsonField>> members() const;

  [[nodiscard]] const Json& json() const { return *value_; }
  [[nodiscard]] std::uint64_t count() const;
  [[nodiscard]] std::vector<std::size_t> counts() const;
  [[nodiscard]] double number() const;
  [[nodiscard]] bool flag() const;
  [[nodiscard]] const std::string& text() const;

  /// Each gives `fallback` unless it `has` the key.
  [[nodiscard]] std::uint64_t count_or(const std::string& key, std::uint64_t fallback) const {
    return has(key) ? (*this)[key].count() : fallback;
  }
  [[nodiscard]] double number_or(const std::string& key, double fallback) const {
    return has(key) ? (*this)[key].number() : fallback;
  }
  [[nodiscard]] bool flag_or(const std::string& key, bool fallback) const {
    return has(key) ? (*this)[key].flag() : fallback;
  }
  [[nodiscard]] std::string text_or(const std::string& key, const std::string& fallback) const {
    return has(key) ? (*this)[key].text() : fallback;
  }

  /// Throws Unsupported if the key is there with another value than `supported`.
  void only_supports(const std::string& key, const Json& supported) const;

  /// Throws InvalidData, saying what the value is and that it must be `wanted`.
  [[noreturn]] void refuse(std::string_view wanted) const;

 private:
  [[nodiscard]] JsonField inner(const Json& value, std::string_view step) const;
  [[nodiscard]] JsonField member(const Json& value, const std::string& key) const;
  [[nodiscard]] std::string described() const;

  const Json* value_;
  std::string where_;  ///< Such as "manifest.json: shards[2].file".
};

}  // namespace troupe::train
