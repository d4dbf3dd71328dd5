#pragma once

// A fuzzer links code from Clang with libraries from GCC, so both must lay out each type alike. nlohmann uses
// [[no_unique_address]] only under GCC, which changes the size of an ordered_json object.

#include <nlohmann/detail/macro_scope.hpp>

#undef JSON_NO_UNIQUE_ADDRESS
#define JSON_NO_UNIQUE_ADDRESS [[no_unique_address]]
