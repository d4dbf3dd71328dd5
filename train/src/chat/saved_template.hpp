#pragma once

// The Jinja templates that Troupe saves with a model. `ChatStyle::jinja_template` is defined beside these.

#include <string>
#include <string_view>

namespace troupe::train {

/// The variable in which a saved template holds its default system prompt.
inline constexpr std::string_view system_prompt_variable = "default_system_prompt";

/// `jinja` after a line that opens each conversation with `system_prompt`, unless it has a system message.
/// That line replaces an earlier one. An empty prompt needs none.
[[nodiscard]] std::string with_system_prompt(std::string_view jinja, const std::string& system_prompt);

}  // namespace troupe::train
