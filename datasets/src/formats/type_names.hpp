#pragma once

#include "columns.hpp"

#include <optional>

namespace troupe::datasets {

/// The type that a name in `ReadOptions::types` stands for. Throws InvalidArgument for another.
[[nodiscard]] Type type_named(const std::string& name);
/// A name that `type_named` takes for the type, if there is one.
[[nodiscard]] std::optional<std::string> name_of_type(const Type& type);

}  // namespace troupe::datasets
