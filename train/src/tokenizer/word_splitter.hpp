#pragma once

#include <functional>
#include <string_view>

namespace troupe::train {

/// Calls `visit` for each piece that GPT-2 encodes on its own: a word with the space before it, a number,
/// punctuation, an ending such as 'll, or white space. `text` must be valid UTF-8.
void for_each_word(std::string_view text, const std::function<void(std::string_view)>& visit);

}  // namespace troupe::train
