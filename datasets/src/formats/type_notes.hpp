#pragma once

// Tells the user whenever values are read as text, or as JSON, for want of a type that holds them all.

#include <troupe/datasets/batch.hpp>
#include <troupe/datasets/options.hpp>

#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>

namespace troupe::datasets {

/// What a reader has seen of a column that it could not give its own type.
struct TypeNote {
  enum Kind : std::uint8_t {  // NOLINT(*-use-enum-class)
    OtherType,                ///< These rows are all of `type`, but others are not.
    Misfit,                   ///< They are of `type`, but for a few such as `cell`.
    Ambiguous,                ///< They are of `type`, but `cell` can be read in two ways.
    Rounded,                  ///< A double does not hold all the digits of `cell`.
    Unfit,                    ///< They are numbers, but no type of number would keep `cell` as it is.
    TimeAsText,               ///< JSON strings hold times such as `cell`, in the spelling `type`.
    Mixed,
    KeptAsJson,
    MixedJson,      ///< JSON values that fit no one type are text, since `keep_json` is not set.
    StoredJson,     ///< So are the values that a file stores with the type `json`.
    NullOrMissing,  ///< A key is JSON, since it is null in some objects and missing from others.
    JsonAsBefore,   ///< Values are JSON, since earlier rows have made them so.
  };

  Kind kind = OtherType;
  std::string column;
  std::string type;
  std::string cell;

  MSGPACK_DEFINE(kind, column, type, cell)
};

/// Why cells that look like numbers, dates or truth values are text. Nothing for real text, or for codes.
[[nodiscard]] std::optional<TypeNote> note_on_text(std::span<const std::string_view> cells,
                                                   const Dialect& dialect);

/// Follows the columns of one read from file to file, and gives each kind of warning once for a column.
class TypeHistory {
 public:
  explicit TypeHistory(std::function<void(const std::string&)> warn = {}) : warn_{std::move(warn)} {}

  void take_note(const TypeNote& note, const std::string& file);
  /// The minimum schema, widened by what a file has shown.
  [[nodiscard]] Schema widen_by(const Schema& min_schema, const Schema& seen, const std::string& file);

 private:
  void warn_of_two_types(const std::string& column, const std::string& type, const std::string& file,
                         const std::string& other_file);
  [[nodiscard]] bool has_warned_of_json(const std::string& column) const;
  void warn_once(const std::string& column, TypeNote::Kind kind, const std::string& warning);

  std::function<void(const std::string&)> warn_;
  std::map<std::string, std::string> origins_;  ///< The file that gave each column its present type.
  std::map<std::string, std::string>
      outcomes_;  ///< Of the columns that have become JSON or bytes, and not text.
  std::map<std::string, TypeNote> first_times_;
  std::set<std::pair<std::string, TypeNote::Kind>> warned_;
};

}  // namespace troupe::datasets

MSGPACK_ADD_ENUM(troupe::datasets::TypeNote::Kind)
