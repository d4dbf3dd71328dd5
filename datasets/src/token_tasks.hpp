#pragma once

#include <troupe/datasets/block.hpp>
#include <troupe/runtime/context.hpp>
#include <troupe/runtime/registry.hpp>

#include "formats/fragment.hpp"

namespace troupe::datasets {

void add_token_tasks(Registry& code);

/// Whether a file is a table or is compressed, and so is neither plain text nor plain tokens.
[[nodiscard]] bool needs_decoding(const std::string& path);

/// A `token_block` for a fragment of a token file, and otherwise a `text_block`. Of a table it holds the
/// column that the options name, with a line end after each row.
Block decode_part(Context& context, const FileFragment& fragment, const ReadOptions& options);

}  // namespace troupe::datasets
