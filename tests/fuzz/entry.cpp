// libFuzzer's way into the target that the macro TARGET names.

#include <troupe/runtime/error.hpp>

#include "targets.hpp"

#include <cstddef>
#include <cstdint>

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) try {
  troupe::fuzz::TARGET({reinterpret_cast<const char*>(bytes), size});
  return 0;
} catch (const troupe::Error&) {
  return 0;
}
