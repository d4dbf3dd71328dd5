#pragma once

#include <string>

namespace troupe::detail {

/// Returns a token without what editors add to its file: a byte order mark, the zero bytes of UTF-16, and
/// white space at either end.
[[nodiscard]] std::string trimmed_token(std::string text);

}  // namespace troupe::detail
