#pragma once

// The stages of a tokenizer.json around its model. Each function refuses, by name, what Troupe lacks.

#include "files/json.hpp"
#include "tokenizer/word_splitter.hpp"

#include <cstdint>
#include <vector>

namespace troupe::train {

/// Any Digits and Split stages, and ByteLevel last.
[[nodiscard]] WordSplitter read_pre_tokenizer(const JsonField& field);

/// The tokens that it puts before a text.
[[nodiscard]] std::vector<std::int32_t> read_post_processor(const JsonField& field);

[[nodiscard]] std::int32_t read_token_id(const JsonField& field);

}  // namespace troupe::train
