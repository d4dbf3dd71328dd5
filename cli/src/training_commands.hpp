#pragma once

#include <troupe/runtime/error.hpp>
#include <troupe/train/config.hpp>

#include "command.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <string>

namespace troupe {
class Registry;
}

namespace troupe::cli {

/// What this program's workers can run.
const Registry& training_code();

int run_train(Arguments arguments);
int run_eval(Arguments arguments);
int run_generate(Arguments arguments);
int run_chat(Arguments arguments);
int run_merge(Arguments arguments);
int run_checkpoint(Arguments arguments);

inline constexpr const char* model_help = "A Hugging Face model or PEFT adapter: its folder, or its hub name";

/// The enumerator at the position of the name that was given, or the first if none was.
template <class Enum>
Enum parse_choice(std::string_view option, const std::optional<std::string>& given,
                  std::initializer_list<std::string_view> names) {
  const auto* found = given ? std::ranges::find(names, *given) : names.begin();
  if (found == names.end())
    throw InvalidArgument{
        fmt::format("{} has \"{}\"; it must be {}", option, given.value_or(""), fmt::join(names, " or "))};
  return static_cast<Enum>(found - names.begin());
}

inline train::Precision parse_precision(const std::optional<std::string>& given) {
  return parse_choice<train::Precision>("--precision", given, {"fp32", "bf16"});
}

}  // namespace troupe::cli
