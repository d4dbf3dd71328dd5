#pragma once

// Each target gives arbitrary bytes to one parser. Only a troupe::Error may come of them; a target throws
// std::logic_error if the parser accepts them and then breaks a promise. scripts/fuzz drives the targets with
// libFuzzer, and fuzz-test replays inputs/.
//
// A target's file begins with "Instrument:" lines, which name the sources that hold its parser. scripts/fuzz
// compiles each line as one unit, with coverage and sanitizers. All other code comes from fuzz-test's
// libraries.

#include <algorithm>
#include <stdexcept>
#include <string_view>

namespace troupe::fuzz {

/// Each returns if the input is accepted, and throws troupe::Error if it is refused.
void cgroups(std::string_view input);
void chat(std::string_view input);
void cluster(std::string_view input);
void config(std::string_view input);
void expression(std::string_view input);
void footer(std::string_view input);
void frames(std::string_view input);
void handshake(std::string_view input);
void https(std::string_view input);
void jinja(std::string_view input);
void manifest(std::string_view input);
void model(std::string_view input);
void names(std::string_view input);
void openai(std::string_view input);
void position(std::string_view input);
void progress(std::string_view input);
void rewards(std::string_view input);
void rows(std::string_view input);
void safetensors(std::string_view input);
void schema(std::string_view input);
void split(std::string_view input);
void tokenizer(std::string_view input);
void tokens(std::string_view input);

/// Takes what comes before the first `separator` off `input`, and that separator.
inline std::string_view take_piece(std::string_view& input, char separator = '\0') {
  const std::string_view piece = input.substr(0, input.find(separator));
  input.remove_prefix(std::min(piece.size() + 1, input.size()));
  return piece;
}

inline void insist(bool holds, const char* promise) {
  if (!holds) throw std::logic_error{promise};
}

}  // namespace troupe::fuzz
