#include "hosting/schema.hpp"

#include <algorithm>
#include <cctype>

#include "protocol/wire.hpp"
#include "types/schema_format.hpp"

namespace troupe::detail {
namespace {

/// Splits at the commas that are outside all brackets.
std::vector<std::string_view> items_of(std::string_view list) {
  std::vector<std::string_view> items;
  std::size_t start = 0;
  int depth = 0;
  for (std::size_t at = 0; at < list.size(); ++at) {
    const char letter = list[at];
    if (letter == '(' || letter == '<') ++depth;
    if (letter == ')' || letter == '>') --depth;
    if (letter != ',' || depth != 0) continue;
    items.push_back(list.substr(start, at - start));
    start = at + 1;
  }
  items.push_back(list.substr(start));
  return items;
}

/// Describes each type once, so a type may contain itself.
class SchemaBuilder final : public SchemaWriter {
 public:
  SchemaBuilder() = default;
  /// For a root that is no type.
  explicit SchemaBuilder(std::string root_name)
      : types_(1), schema_{.types = {{.name = std::move(root_name)}}} {}

  std::uint32_t place_of(TypeRef type) {
    const auto is_it = [&](TypeRef known) { return known.type != nullptr && *known.type == *type.type; };
    const auto place = static_cast<std::size_t>(std::ranges::find_if(types_, is_it) - types_.begin());
    if (place == types_.size()) {
      types_.push_back(type);
      schema_.types.push_back({.name = type_name(*type.type)});
    }
    return static_cast<std::uint32_t>(place);
  }

  std::string finish() {
    for (current_ = 0; current_ < types_.size(); ++current_) {
      if (const auto describe = types_[current_].describe) describe(*this);
    }
    return wire::encode(schema_);
  }

  void set_kind(TypeKind kind) override { schema_.types[current_].kind = kind; }

  void add_part(TypeRef type, std::string_view name) override {
    const std::uint32_t place = place_of(type);
    parts().push_back({std::string{name}, place});
  }

  void name_parts(std::string_view list) override {
    const std::vector<std::string_view> names = items_of(list);
    if (names.size() != parts().size()) return;  // The list is a base class's.
    for (std::size_t i = 0; i < names.size(); ++i) parts()[i].name = last_identifier(names[i]);
  }

  /// A value with no name is spelled as a cast, such as "(Color)7".
  void add_enumerators(std::string_view spelling, std::span<const int> values) override {
    constexpr std::string_view before = "Values = ";
    const std::size_t start = spelling.find(before) + before.size() + 1;
    auto value = values.begin();
    for (const std::string_view item : items_of(spelling.substr(start, spelling.size() - start - 2))) {
      if (value == values.end()) break;
      const std::string_view name = last_identifier(item);
      if (!name.empty() && std::isdigit(static_cast<unsigned char>(name.front())) == 0)
        parts().push_back({std::string{name}, static_cast<std::uint32_t>(*value)});
      ++value;
    }
  }

 private:
  std::vector<SchemaPart>& parts() { return schema_.types[current_].parts; }

  std::vector<TypeRef> types_;
  Schema schema_;
  std::size_t current_ = 0;
};

}  // namespace

Schema Schema::decode(std::string_view encoded) {
  if (encoded.empty() || static_cast<std::uint8_t>(encoded.front()) > latest_version)
    throw InvalidData{"a description of a type is damaged, or from a later release"};
  auto schema = wire::decode<Schema>(encoded);
  const auto is_whole = [&](const SchemaType& type) {
    const auto is_there = [&](const SchemaPart& part) { return part.type < schema.types.size(); };
    return type.kind == TypeKind::Enum || std::ranges::all_of(type.parts, is_there);
  };
  if (schema.types.empty() || !std::ranges::all_of(schema.types, is_whole))
    throw InvalidData{"a description of a type is damaged"};
  return schema;
}

std::string schema_of(TypeRef type) {
  SchemaBuilder builder;
  builder.place_of(type);
  return builder.finish();
}

std::string schema_of(const Callable& callable) {
  SchemaBuilder builder{callable.streams ? "a stream" : "a call"};
  callable.describe(builder, TypeKind::Container);
  return builder.finish();
}

bool has_details(std::string_view schema) {
  return std::ranges::any_of(Schema::decode(schema).types, [](const SchemaType& type) {
    return type.kind == TypeKind::Opaque || type.kind == TypeKind::Variant ||
           type.kind == TypeKind::NamedFields || type.kind == TypeKind::OrderedFields ||
           type.kind == TypeKind::Enum;
  });
}

bool has_handles(std::string_view schema) {
  return std::ranges::count(Schema::decode(schema).types, TypeKind::Handle, &SchemaType::kind) > 0;
}

}  // namespace troupe::detail
