#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <utility>

#include "hosting/schema.hpp"
#include "types/schema_format.hpp"

namespace troupe::detail {
namespace {

/// "shop::Id<shop::User>" gives "Id<User>".
std::string without_scopes(std::string_view name) {
  std::string rest;
  std::vector<std::size_t> starts{0};  // Of the name that is being read, at each depth of brackets.
  for (std::size_t at = 0; at < name.size(); ++at) {
    const char letter = name[at];
    if (name.substr(at, 2) == "::") {
      rest.resize(starts.back());
      ++at;
      continue;
    }
    rest += letter;
    if (letter == '<' || letter == '(') starts.push_back(rest.size());
    if ((letter == '>' || letter == ')') && starts.size() > 1) starts.pop_back();
    if (letter == ',') starts.back() = rest.size();
  }
  std::erase(rest, ' ');
  return rest;
}

bool is_declared_by_program(const SchemaType& type) {
  return type.kind == TypeKind::NamedFields || type.kind == TypeKind::OrderedFields ||
         type.kind == TypeKind::Enum;
}

/// What must be equal of two types' names. A struct may move to another namespace, and a container's
/// arguments are compared as parts.
std::string outline_of(const SchemaType& type) {
  const std::string& name = type.name;
  if (type.kind == TypeKind::Simple || type.kind == TypeKind::Opaque) return name;
  if (is_declared_by_program(type)) return without_scopes(name);
  if (name.ends_with(']')) return name.substr(name.find_last_not_of("[]0123456789") + 1);
  if (const std::size_t comma = name.rfind(',');
      name.starts_with("std::array<") && comma != std::string::npos)
    return name.substr(comma);
  return std::string{last_identifier(name.ends_with('>') ? name.substr(0, name.find('<')) : name)};
}

std::string names_of_parts(const SchemaType& type) {
  std::string names;
  for (const SchemaPart& part : type.parts) names += (names.empty() ? "" : ", ") + part.name;
  return names;
}

/// The part of `other` that has the same name. If a name is repeated, its parts are matched in order.
const SchemaPart* counterpart(const SchemaType& type, const SchemaPart& part, const SchemaType& other) {
  auto earlier = std::ranges::count(type.parts.data(), &part, part.name, &SchemaPart::name);
  for (const SchemaPart& candidate : other.parts) {
    if (candidate.name != part.name) continue;
    if (earlier == 0) return &candidate;
    --earlier;
  }
  return nullptr;
}

class SchemaComparer {
 public:
  SchemaComparer(Schema first, Schema second, SchemaOwners owners)
      : first_{std::move(first)}, second_{std::move(second)}, owners_{owners} {}

  SchemaComparison run() {
    pair_up(0, 0);
    while (!to_compare_.empty() && !result_.conflict) {
      const auto [first, second] = to_compare_.back();
      to_compare_.pop_back();
      compare(first_.types[first], second_.types[second]);
    }
    return result_;
  }

 private:
  void pair_up(std::uint32_t first, std::uint32_t second) {
    if (seen_.emplace(first, second).second) to_compare_.emplace_back(first, second);
  }

  void compare(const SchemaType& first, const SchemaType& second) {
    if (outline_of(first) != outline_of(second) || have_changed_places(first, second)) {
      result_.conflict =
          fmt::format("{} has {} where {} has {}", owners_.first, first.name, owners_.second, second.name);
    } else if (first.kind != second.kind) {
      result_.conflict = first.name + " is encoded in two different ways";
    } else if (first.kind == TypeKind::Enum) {
      compare_enumerators(first, second);
    } else if (first.kind == TypeKind::NamedFields) {
      compare_by_name(first, second);
    } else {
      compare_by_position(first, second);
    }
  }

  /// Such as Deposit::Request and Withdrawal::Request, where neither has merely moved.
  [[nodiscard]] bool have_changed_places(const SchemaType& first, const SchemaType& second) const {
    const auto has = [](const Schema& schema, const SchemaType& type) {
      return std::ranges::count(schema.types, type.name, &SchemaType::name) > 0;
    };
    return is_declared_by_program(first) && first.name != second.name &&
           (has(second_, first) || has(first_, second));
  }

  void compare_enumerators(const SchemaType& first, const SchemaType& second) {
    for (const SchemaPart& one : first.parts) {
      for (const SchemaPart& other : second.parts) {
        if ((one.name == other.name) == (one.type == other.type)) continue;
        result_.conflict = fmt::format("{} has {} = {} in {}, and {} = {} in {}", first.name, one.name,
                                       static_cast<std::int32_t>(one.type), owners_.first, other.name,
                                       static_cast<std::int32_t>(other.type), owners_.second);
        return;
      }
    }
  }

  void compare_by_name(const SchemaType& first, const SchemaType& second) {
    std::vector<const SchemaPart*> only_in_first;
    std::vector<const SchemaPart*> only_in_second;
    for (const SchemaPart& part : first.parts) {
      const SchemaPart* other = counterpart(first, part, second);
      if (other != nullptr) {
        pair_up(part.type, other->type);
      } else {
        only_in_first.push_back(&part);
      }
    }
    for (const SchemaPart& part : second.parts) {
      if (counterpart(second, part, first) == nullptr) only_in_second.push_back(&part);
    }
    // A renamed field would look like this.
    if (!only_in_first.empty() && !only_in_second.empty()) {
      refuse_fields(first, second);
      return;
    }
    for (const SchemaPart* part : only_in_first) require_optional(first_, first, *part);
    for (const SchemaPart* part : only_in_second) require_optional(second_, second, *part);
  }

  void compare_by_position(const SchemaType& first, const SchemaType& second) {
    const std::size_t shared = std::min(first.parts.size(), second.parts.size());
    const bool has_fields = first.kind == TypeKind::OrderedFields;
    if (first.kind == TypeKind::Opaque) result_.unchecked = first.name;
    for (std::size_t i = 0; i < shared; ++i) {
      const SchemaPart& one = first.parts[i];
      const SchemaPart& other = second.parts[i];
      if (one.name.empty() || other.name.empty()) {
        if (has_fields) result_.unchecked = first.name;
      } else if (one.name != other.name) {
        refuse_fields(first, second);
        return;
      }
      pair_up(one.type, other.type);
    }
    if (has_fields) {
      for (std::size_t i = shared; i < first.parts.size(); ++i)
        require_optional(first_, first, first.parts[i]);
      for (std::size_t i = shared; i < second.parts.size(); ++i)
        require_optional(second_, second, second.parts[i]);
    } else if (first.parts.size() != second.parts.size() && first.kind != TypeKind::Variant) {
      result_.conflict = fmt::format("{} has {} parts in {}, and {} in {}", first.name, first.parts.size(),
                                     owners_.first, second.parts.size(), owners_.second);
    }
  }

  void refuse_fields(const SchemaType& first, const SchemaType& second) {
    result_.conflict =
        fmt::format("{} has the fields ({}) in {}, and ({}) in {}", first.name, names_of_parts(first),
                    owners_.first, names_of_parts(second), owners_.second);
  }

  void require_optional(const Schema& schema, const SchemaType& type, const SchemaPart& field) {
    if (&schema == &first_) result_.only_in_first = type.name + "::" + field.name;
    if (schema.types[field.type].kind == TypeKind::Optional) return;
    result_.conflict =
        fmt::format("only {} has the field {}::{}, which is not a std::optional",
                    &schema == &first_ ? owners_.first : owners_.second, type.name, field.name);
  }

  Schema first_;
  Schema second_;
  SchemaOwners owners_;
  std::set<std::pair<std::uint32_t, std::uint32_t>> seen_;
  std::vector<std::pair<std::uint32_t, std::uint32_t>> to_compare_;
  SchemaComparison result_;
};

}  // namespace

SchemaComparison compare_schemas(std::string_view first, std::string_view second, SchemaOwners owners) {
  try {
    return SchemaComparer{Schema::decode(first), Schema::decode(second), owners}.run();
  } catch (const InvalidData& error) {
    return {.conflict = error.what()};
  }
}

}  // namespace troupe::detail
