#pragma once

#include <troupe/runtime/detail/schema.hpp>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::detail {

struct SchemaPart {
  std::string name;
  std::uint32_t type = 0;  ///< Its place in the schema. For an enumerator, its value.
};

struct SchemaType {
  TypeKind kind = TypeKind::Simple;
  std::string name;
  std::vector<SchemaPart> parts;
};

/// A stored format, in the wire's encoding.
struct Schema {
  static constexpr std::uint8_t latest_version = 1;

  std::uint8_t version = latest_version;
  std::vector<SchemaType> types;  ///< The first is the one described.

  /// Throws InvalidData if it is damaged, or from a later release.
  static Schema decode(std::string_view encoded);
};

}  // namespace troupe::detail
