#pragma once

#include <troupe/datasets/block.hpp>
#include <troupe/runtime/context.hpp>
#include <troupe/runtime/registry.hpp>

#include "formats/part.hpp"

namespace troupe::datasets {

void add_token_tasks(Registry& code);

/// Whether a file is a table or is compressed, and so is neither plain text nor plain tokens.
[[nodiscard]] bool needs_decoding(const std::string& path);

/// A `token_block` for a part of a token file, and otherwise a `text_block`. Of a table it holds the column
/// that the options name, with a line end after each row.
Block decode_part(Context& context, const Part& part, const ReadOptions& options);

}  // namespace troupe::datasets
