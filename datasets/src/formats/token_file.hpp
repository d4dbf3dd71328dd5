#pragma once

// Files of little-endian token ids, with llm.c's header or with none.

#include "formats/fragment.hpp"

#include <optional>
#include <string>

namespace troupe::datasets {

/// Where a file's ids begin and how wide they are. A header settles that, and otherwise `type` does. Throws
/// InvalidData if the header or the file's size is wrong.
[[nodiscard]] Layout token_layout(const std::string& path, std::optional<TokenType> type);

/// A sentence that says so, if the file has no header and its first ids look wider than `layout` has them.
[[nodiscard]] std::optional<std::string> doubt_about_width(const std::string& path, const Layout& layout);

}  // namespace troupe::datasets
