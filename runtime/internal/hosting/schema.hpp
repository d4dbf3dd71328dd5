#pragma once

// A schema is an encoded description of a type. It is sent between builds, and stored with durable state.

#include <troupe/runtime/detail/callable.hpp>

#include <optional>
#include <string>
#include <string_view>

namespace troupe::detail {

[[nodiscard]] std::string schema_of(TypeRef type);
[[nodiscard]] std::string schema_of(const Callable& callable);

/// Whether the schema has information that its type names lack, such as the fields of a struct.
[[nodiscard]] bool has_details(std::string_view schema);
/// Whether a value can hold a future or an actor's handle.
[[nodiscard]] bool has_handles(std::string_view schema);

struct SchemaComparison {
  std::optional<std::string> conflict;       ///< Why one build would misread the other's values.
  std::optional<std::string> unchecked;      ///< A struct whose fields could not be compared.
  std::optional<std::string> only_in_first;  ///< An optional field.
};

/// What a conflict calls the two schemas.
struct SchemaOwners {
  std::string_view first = "one";
  std::string_view second = "the other";
};

/// SCHEMA-1 (read rightly or refused): with no conflict, each side reads the other's values as they were
/// meant. One side may have optional fields, alternatives or enumerators that the other lacks.
[[nodiscard]] SchemaComparison compare_schemas(std::string_view first, std::string_view second,
                                               SchemaOwners owners = {});

}  // namespace troupe::detail
