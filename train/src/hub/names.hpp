#pragma once

// Which names are well formed. Each becomes part of a path in the cache, so none may lead out of it.

#include <string>
#include <string_view>

namespace troupe::train::hub {

struct ModelName {
  std::string repository;  ///< "owner/name"
  std::string revision;    ///< A branch, a tag or a commit.

  /// Throws InvalidArgument unless `text` is owner/name or owner/name@revision.
  [[nodiscard]] static ModelName parse(std::string_view text);

  /// As a user writes it.
  [[nodiscard]] std::string text() const {
    return revision == "main" ? repository : repository + "@" + revision;
  }
};

/// Whether `text` is a whole SHA-1 or SHA-256 in lower-case hexadecimal, as commits and checksums are.
[[nodiscard]] bool is_hash(std::string_view text);

/// Whether `text` names an entry of a folder, and cannot lead anywhere else.
[[nodiscard]] bool is_plain_file_name(std::string_view text);

/// The start of a text from outside, without the characters that would steer a terminal.
[[nodiscard]] std::string printable(std::string_view text);

}  // namespace troupe::train::hub
