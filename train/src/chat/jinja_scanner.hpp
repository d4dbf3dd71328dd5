#pragma once

#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace troupe::train {

/// In scanned text, this stands for whatever a variable holds. It is a byte that UTF-8 never has.
inline constexpr char any_value = '\xFF';

/// The text that a Jinja chat template can write, found without running it. Conditions and loops are ignored.
/// An expression is reduced to its strings, with "<s>" for `bos_token`, "</s>" for `eos_token`, and
/// `any_value` for the rest. So `{{ ' ' + message['content'] + eos_token }}` is " ", `any_value`, "</s>".
struct JinjaScan {
  /// Takes time in proportion to the length, and never fails: broken Jinja gives some result too.
  explicit JinjaScan(std::string_view jinja);

  /// Each `{{ }}`, and the text between tags, in order.
  std::vector<std::string> printed;
  /// The variable and the expression of each `{% set %}`.
  std::vector<std::pair<std::string, std::string>> assigned;
  /// Every string and every text between tags, wherever it is used.
  std::vector<std::string> literals;
  /// The names of variables, attributes and filters. A call of `strip()` counts as the filter `trim`.
  std::set<std::string, std::less<>> words;
};

/// Appends `more` to `text`, and merges an `any_value` at the end of one with that at the start of the other.
void append_scanned_text(std::string& text, std::string_view more);

}  // namespace troupe::train
