#pragma once

// A lambda that is called as a task enrols itself before `main`, so every worker knows it too.

#include <troupe/runtime/detail/callable.hpp>

#include <typeinfo>

namespace troupe::detail {

bool enrol_lambda(const CodeKey& key, const std::type_info& type, Callable (*make)());

template <auto Lambda>
inline const bool is_enrolled = enrol_lambda(code_key<Lambda>, typeid(Lambda), [] {
  return callable_of<Lambda, void>(typename ShapeOf<Lambda>::Parameters{});
});

}  // namespace troupe::detail
