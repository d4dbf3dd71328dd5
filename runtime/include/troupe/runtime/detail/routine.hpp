#pragma once

// A routine is a registered function that is not a task. Troupe's own libraries send its name, and find it by
// that name within a task of theirs.

#include <troupe/runtime/detail/signature.hpp>

#include <any>
#include <string>
#include <string_view>

namespace troupe {

class Context;

namespace detail {

struct Routine {
  std::string name;
  const CodeKey* key = nullptr;
  std::any function;
};

/// Each gives null if the program's Registry has no such routine. The result lives as long as the context.
[[nodiscard]] const Routine* find_routine(const Context& context, const CodeKey& key);
[[nodiscard]] const Routine* find_routine(const Context& context, std::string_view name);

}  // namespace detail
}  // namespace troupe
