#include "types/exceptions.hpp"

#include <algorithm>

#include "caller/object.hpp"
#include "hosting/core_access.hpp"
#include "hosting/schema.hpp"
#include "process/store_client.hpp"

namespace troupe::detail {
namespace {

struct CarriedException {
  std::string name;
  std::string schema;
  std::string text;
  std::string members;
};

/// Throws if the members cannot be sent.
std::optional<std::string> carry_as(const RegisteredException& type, const std::exception& error) {
  Payload members;
  if (!type.handling.pack(error, [&](Encodable packed) { members = Payload::of(packed); }))
    return std::nullopt;
  if (!members.references.empty() || members.bytes.size() > largest_inline_value)
    throw LimitExceeded{"its members are past 64 KiB, or hold a future or a handle"};
  return wire::encode(CarriedException{type.name, type.schema, error.what(), std::move(members.bytes)});
}

/// As its own type if that is registered, and otherwise as the first registered base.
std::optional<std::string> carry(const std::exception& error, const CodeTable& code) {
  for (const RegisteredException& type : code.exceptions) {
    if (*type.handling.type == typeid(error)) return carry_as(type, error);
  }
  for (const RegisteredException& type : code.exceptions) {
    if (std::optional<std::string> carried = carry_as(type, error)) return carried;
  }
  return std::nullopt;
}

}  // namespace

Failure current_failure(std::string_view name, const CodeTable& code) {
  Failure failure = current_failure(name);
  try {
    throw;
  } catch (const std::exception& error) {
    try {
      if (const std::optional<std::string> carried = carry(error, code)) failure.message += '\0' + *carried;
    } catch (const std::exception& obstacle) {
      failure.message += std::string{" (it cannot be sent as its own type: "} + obstacle.what() + ")";
    }
  } catch (...) {  // NOLINT(*-empty-catch): only a std::exception can be registered.
  }
  return failure;
}

void throw_as_registered(const Failure& failure, const CodeTable& code) {
  const std::size_t end_of_text = failure.message.find('\0');
  if (end_of_text == std::string::npos) failure.raise();
  const auto carried =
      wire::decode<CarriedException>(std::string_view{failure.message}.substr(end_of_text + 1));
  const auto type = std::ranges::find(code.exceptions, carried.name, &RegisteredException::name);
  if (type == code.exceptions.end()) failure.raise();
  if (const std::optional<std::string> conflict = compare_schemas(type->schema, carried.schema).conflict) {
    Error{failure.code,
          failure.without_exception().message + " (its type differs between two builds: " + *conflict + ")"}
        .raise();
  }
  std::rethrow_exception(type->handling.make(Error{failure.code, carried.text}, {.bytes = carried.members}));
}

}  // namespace troupe::detail
