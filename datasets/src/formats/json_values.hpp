#pragma once

// JSON text as values. Numbers keep their spelling, and may be NaN or Infinity, as Python writes them.

#include <cstdint>
#include <memory_resource>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::datasets {

class JsonListText;

/// The values within a list or an object follow it in memory.
struct JsonValue {
  enum class Kind : std::uint8_t { Null, Bool, Integer, Real, String, List, Object };

  Kind kind = Kind::Null;
  std::uint32_t size = 1;  ///< Counts this value and all within it.
  std::string_view key;    ///< In the object that holds it.
  std::string_view text;   ///< A string's content, or how anything else but a list or object was spelled.

  template <class Visit>
  void for_each_child(const Visit& visit) const {
    for (const JsonValue* child = this + 1; child != this + size; child += child->size) visit(*child);
  }
  void append_to(std::string& json) const;
};

/// Parses values one after another, and owns them.
class JsonDocuments {
 public:
  /// Each adds one value, or else says what is wrong with the text. A list goes on after the value.
  std::optional<std::string> add(std::string_view text);
  std::optional<std::string> add(JsonListText& list);
  /// The same, and anything but an object is wrong.
  std::optional<std::string> add_object(std::string_view text);

  [[nodiscard]] bool empty() const { return values_.empty(); }
  /// Valid until the next change.
  [[nodiscard]] std::vector<const JsonValue*> roots() const;
  void clear();

 private:
  class Handler;

  template <unsigned Flags, class Stream>
  std::optional<std::string> parse(Stream& stream);
  char* keep(std::string_view text);

  std::vector<JsonValue> values_;
  std::pmr::monotonic_buffer_resource texts_;
};

}  // namespace troupe::datasets
