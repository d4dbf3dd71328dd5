#pragma once

#include <troupe/datasets/batch.hpp>
#include <troupe/runtime/context.hpp>
#include <troupe/runtime/registry.hpp>

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>

namespace troupe::datasets {

namespace detail {

using Transform = std::function<Batch(const Batch&)>;
/// Binds a function, or constructs a class, from packed arguments.
using TransformMaker = Transform (*)(Context&, const std::string& arguments);

/// Operators are found by name within a task, so that neighbours can run in the same one.
void add_transform(Registry& code, const troupe::detail::CodeKey& key, std::string_view name,
                   TransformMaker make);
[[nodiscard]] Batch keep_rows(const Batch& batch, const Column& mask);
[[noreturn]] void refuse_arguments();

template <class... Values>
std::string pack_arguments(const std::tuple<Values...>& values) {
  msgpack::sbuffer bytes;
  msgpack::pack(bytes, values);
  return {bytes.data(), bytes.size()};
}

template <class Tuple>
Tuple unpack_arguments(const std::string& bytes) {
  msgpack::zone zone;
  const msgpack::object packed = msgpack::unpack(zone, bytes.data(), bytes.size());
  if (packed.via.array.size != std::tuple_size_v<Tuple>) refuse_arguments();
  try {
    return packed.as<Tuple>();
  } catch (const msgpack::type_error&) {
    refuse_arguments();
  }
}

template <class Result, class Rows, class... Parameters>
std::pair<Result, std::tuple<std::decay_t<Parameters>...>> form_of(Result (*function)(Rows, Parameters...));

template <auto Function>
using ArgumentsOf = typename decltype(form_of(Function))::second_type;
template <auto Function>
inline constexpr bool is_map = std::is_same_v<typename decltype(form_of(Function))::first_type, Batch>;

template <auto Function>
Transform bind_function(Context& /*context*/, const std::string& packed) {
  return [arguments = unpack_arguments<ArgumentsOf<Function>>(packed)](const Batch& batch) {
    auto result = std::apply([&](const auto&... values) { return Function(batch, values...); }, arguments);
    if constexpr (is_map<Function>) {
      return result;
    } else {
      return keep_rows(batch, result);
    }
  };
}

template <class Class, class... Parameters>
Transform construct_mapper(Context& context, const std::string& packed) {
  const auto construct = [&](Parameters&&... values) {
    if constexpr (std::is_constructible_v<Class, Parameters...>) {
      return std::make_shared<Class>(std::move(values)...);
    } else {
      return std::make_shared<Class>(context, std::move(values)...);
    }
  };
  return [mapper = std::apply(construct, unpack_arguments<std::tuple<Parameters...>>(packed))](
             const Batch& batch) { return (*mapper)(batch); };
}

}  // namespace detail

/// Registers the tasks and actors that datasets run. Call it before `serve_if_worker`.
void add_to(Registry& code);

/// Registers a map, `Batch function(const Batch&, Arguments...)`, or a filter, which returns a boolean
/// `Column` instead. Arguments are plain msgpack values, without futures or Arrays. A function may be given
/// an empty batch, and may be run again after a failure, so it should return the same rows each time.
template <auto Function>
void add_function(Registry& code, std::string_view name) {
  add_to(code);
  detail::add_transform(code, troupe::detail::code_key<Function>, name, &detail::bind_function<Function>);
}

/// Registers a class with `Batch operator()(const Batch&)`, for a pool of actors. `Parameters` are its
/// constructor's, without a leading `Context&`.
template <class Class, class... Parameters>
void add_class(Registry& code, std::string_view name) {
  add_to(code);
  detail::add_transform(code, troupe::detail::code_key<0, Class>, name,
                        &detail::construct_mapper<Class, Parameters...>);
}

}  // namespace troupe::datasets
