// Instrument: runtime/src/types/schema*.cpp

#include "hosting/schema.hpp"

#include <troupe/runtime/error.hpp>

#include "targets.hpp"

namespace troupe::fuzz {

/// Two descriptions of types, as durable state and its backups hold them. The first byte is the length of the
/// first.
void schema(std::string_view input) {
  if (input.empty()) return;
  const std::string_view first = input.substr(1, static_cast<unsigned char>(input[0]));
  const std::string_view second = input.substr(1 + first.size());
  const std::optional<std::string> conflict = detail::compare_schemas(first, second).conflict;
  insist(conflict.has_value() == detail::compare_schemas(second, first).conflict.has_value(),
         "both builds agree on whether their types conflict");
  if (conflict) throw InvalidData{*conflict};
}

}  // namespace troupe::fuzz
