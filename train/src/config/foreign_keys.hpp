#pragma once

#include <span>
#include <string_view>

namespace troupe::train {

/// What other trainers call one of Troupe's keys.
struct ForeignKey {
  /// With spaces between them. Each is matched against the end of a key, so "stage" is also "zero.stage".
  std::string_view names;
  std::string_view key;  ///< Empty if no key is needed, and the note says why.
  /// Advice for when renaming the key is not enough. In it, {0} stands for `key` and {1} for `second_key`.
  std::string_view note = {};
  std::string_view second_key = {};
};

/// If a name is in several entries, the first whose keys exist applies.
[[nodiscard]] std::span<const ForeignKey> foreign_keys();

}  // namespace troupe::train
