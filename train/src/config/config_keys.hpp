#pragma once

// The keys of a TOML file and of its overrides, read without regard to their meaning.

#include <troupe/runtime/error.hpp>
#include <troupe/train/hub.hpp>

#include "files/paths.hpp"

#include <fmt/format.h>
#include <toml++/toml.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <sstream>
#include <string>
#include <vector>

namespace troupe::train {

/// One key's value, from the file or from an override.
struct Setting {
  std::string key;
  std::string origin;                   ///< "run.toml:7" or "--set"
  std::filesystem::path folder;         ///< What its paths are relative to.
  const toml::node* node = nullptr;     ///< Null for an override that is not TOML.
  std::optional<std::string> raw_text;  ///< An override's value, before it is parsed.

  [[noreturn]] void refuse(std::string_view wanted) const {
    std::ostringstream shown;
    if (raw_text) {
      shown << (raw_text->empty() ? "empty" : *raw_text);
    } else if (node->is_table()) {
      shown << "a table";
    } else {
      shown << toml::toml_formatter{*node, toml::format_flags::allow_unicode_strings};
    }
    throw InvalidArgument{fmt::format("{}: {} is {}; it must be {}", origin, key, shown.str(), wanted)};
  }

  /// Says that the key is unknown, and which of `known` may be meant.
  [[noreturn]] void refuse_key(const std::vector<std::string>& known) const;

  template <class T>
  [[nodiscard]] std::optional<T> as() const {
    return node != nullptr ? node->value_exact<T>() : std::nullopt;
  }
  [[nodiscard]] const toml::array* list() const { return node != nullptr ? node->as_array() : nullptr; }

  /// A TOML string, or else an override as it was written. It is empty for any other value.
  [[nodiscard]] std::string text_or_empty() const {
    return as<std::string>().value_or(raw_text.value_or(""));
  }

  [[nodiscard]] std::uint64_t count() const {
    if (const auto whole = as<std::int64_t>(); whole && *whole >= 0)
      return static_cast<std::uint64_t>(*whole);
    const double real = as<double>().value_or(-1);  // Such as 1e4.
    if (real < 0 || real > 1e15 || real != std::floor(real)) refuse("a whole number, not negative");
    return static_cast<std::uint64_t>(real);
  }

  [[nodiscard]] double number() const {
    if (const auto whole = as<std::int64_t>()) return static_cast<double>(*whole);
    if (!as<double>()) refuse("a number");
    return *as<double>();
  }

  [[nodiscard]] bool flag() const {
    if (!as<bool>()) refuse("true or false");
    return *as<bool>();
  }

  [[nodiscard]] std::string any_text() const {
    if (!as<std::string>() && !raw_text) refuse("a string");
    return text_or_empty();
  }

  [[nodiscard]] std::string text() const {
    std::string value = text_or_empty();
    if (value.empty()) refuse("a string that is not empty");
    return value;
  }

  /// The enumerator at the position of the name that was given.
  template <class Enum>
  [[nodiscard]] Enum choice(std::initializer_list<std::string_view> names) const {
    const auto* found = std::ranges::find(names, text_or_empty());
    if (found == names.end()) refuse(fmt::format("\"{}\"", fmt::join(names, "\" or \"")));
    return static_cast<Enum>(found - names.begin());
  }

  [[nodiscard]] std::string resolve(const std::string& path) const {
    if (in_object_store(path)) return full_path(path);
    if (path.find("://") != std::string::npos) refuse("a local path or s3://; other URLs are not supported");
    // In double quotes, TOML reads the backslashes of "data\new.txt" as escapes.
    if (path.empty() || std::ranges::any_of(path, [](unsigned char letter) { return letter < ' '; })) {
      refuse("a path, with / between folders");
    }
    return folder / path;
  }
  [[nodiscard]] std::string path() const { return resolve(text()); }
  /// A hub name as it is, or else a path. A local folder wins, beside the config or in the current folder.
  [[nodiscard]] std::string model() const {
    return is_hub_name(text(), folder) && is_hub_name(text()) ? text() : path();
  }

  [[nodiscard]] std::vector<std::string> paths() const {
    if (list() == nullptr) return {path()};
    std::vector<std::string> result;
    for (const toml::node& entry : *list()) {
      if (!entry.is_string()) refuse("a path or a list of paths");
      result.push_back(resolve(entry.ref<std::string>()));
    }
    return result;
  }
};

/// The keys that a file and its overrides give. A value that is overridden is not checked.
class GivenKeys {
 public:
  /// Each override is "section.key=value".
  GivenKeys(const std::filesystem::path& file, std::span<const std::string_view> sections,
            const std::vector<std::string>& overrides);
  /// The same with no file.
  explicit GivenKeys(const std::vector<std::string>& overrides);

  /// By key.
  [[nodiscard]] const std::map<std::string, Setting>& all() const { return settings_; }
  [[nodiscard]] bool has(const std::string& key) const { return settings_.contains(key); }
  /// Whether the file has it, if only as a heading.
  [[nodiscard]] bool has_section(std::string_view section) const { return tables_.front().contains(section); }
  void require(const std::string& key, std::string_view otherwise = "") const;

 private:
  void replace(std::string_view assignment);

  std::string file_;
  std::list<toml::table> tables_;  ///< Own the settings' nodes.
  std::map<std::string, Setting> settings_;
};

}  // namespace troupe::train
