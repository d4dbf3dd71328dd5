#include "cpu/cpu_context.hpp"

#include <troupe/runtime/error.hpp>

#include <sys/mman.h>

#include <algorithm>
#include <new>
#include <string>

namespace troupe::compute {

Buffer allocate_on_host(std::size_t bytes) {
  constexpr std::size_t huge_page = std::size_t{2} << 20U;
  const bool huge = bytes >= huge_page;
  const std::align_val_t boundary{huge ? huge_page : alignment};
  void* data = operator new(std::max<std::size_t>(bytes, 1), boundary, std::nothrow);
  if (data == nullptr) throw OutOfMemory{"cannot allocate " + std::to_string(bytes) + " bytes of memory"};
  if (huge) madvise(data, bytes, MADV_HUGEPAGE);  // Only a hint.
  return {data, bytes, [boundary](void* memory) { operator delete(memory, boundary); }};
}

std::span<float> Scratch::take(std::size_t count) {
  if (buffer_.bytes() < count * sizeof(float)) buffer_ = allocate_on_host(count * sizeof(float));
  return buffer_.tensor(DType::F32, 1, count).elements<float>();
}

}  // namespace troupe::compute
