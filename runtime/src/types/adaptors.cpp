#include <troupe/runtime/detail/adaptors.hpp>
#include <troupe/runtime/detail/type_text.hpp>
#include <troupe/runtime/error.hpp>

#include <span>

namespace troupe::detail {

void throw_sliced(const std::type_info& actual, const std::type_info& declared) {
  throw InvalidArgument{"a " + type_name(actual) + " would arrive as a plain " + type_name(declared) +
                        ". Send it as its own type, or in a std::variant"};
}

void throw_inherited_packing(const std::type_info& type, const std::type_info& base) {
  throw InvalidArgument{
      "a " + type_name(type) +
      " would arrive without its own members. List them in it: MSGPACK_DEFINE(MSGPACK_BASE(" +
      type_name(base) + "), ...)"};
}

std::size_t alternative_in(const msgpack::object& packed) {
  if (packed.type != msgpack::type::ARRAY || packed.via.array.size != 2) throw msgpack::type_error{};
  return packed.via.array.ptr[0].as<std::size_t>();
}

const msgpack::object* field_of(const msgpack::object& packed, std::string_view name,
                                std::size_t likely_index) {
  if (packed.type != msgpack::type::MAP) throw msgpack::type_error{};
  const std::span fields{packed.via.map.ptr, packed.via.map.size};
  const auto has_name = [&](const msgpack::object_kv& field) {
    return field.key.type == msgpack::type::STR &&
           std::string_view{field.key.via.str.ptr, field.key.via.str.size} == name;
  };
  if (likely_index < fields.size() && has_name(fields[likely_index])) return &fields[likely_index].val;
  for (const msgpack::object_kv& field : fields) {
    if (has_name(field)) return &field.val;
  }
  return nullptr;
}

std::chrono::year_month_day date_in(const msgpack::object& packed) {
  if (packed.type != msgpack::type::ARRAY || packed.via.array.size != 3) throw msgpack::type_error{};
  const msgpack::object* parts = packed.via.array.ptr;
  return {std::chrono::year{parts[0].as<int>()}, std::chrono::month{parts[1].as<unsigned>()},
          std::chrono::day{parts[2].as<unsigned>()}};
}

}  // namespace troupe::detail
