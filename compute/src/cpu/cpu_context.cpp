#include "cpu/cpu_context.hpp"

#include <troupe/runtime/error.hpp>

#include "cpu/staged_floats.hpp"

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

void CpuContext::convert(const Tensor& input, const Tensor& output) const {
  parallel_for(input.size(), [&](Share share) {
    math->convert(input.slice(share.begin, share.size()), output.slice(share.begin, share.size()));
  });
}

void CpuContext::add_rows(const Tensor& input, const Tensor& total) const {
  parallel_for(input.cols, [&](Share share) {
    StagedFloats staged;
    for (std::size_t first = share.begin; first < share.end; first += StagedFloats::most) {
      const std::size_t count = std::min(StagedFloats::most, share.end - first);
      float* sums = row_of(total) + first;
      for (std::size_t row = 0; row < input.rows; ++row)
        math->add(staged.load(*math, input.slice(row * input.cols + first, count)), sums, sums, count);
    }
  });
}

std::span<const std::int32_t> indices_below(const Tensor& indices, std::size_t limit) {
  const auto values = indices.elements<const std::int32_t>();
  for (const std::int32_t index : values) {
    if (index >= 0 && static_cast<std::size_t>(index) >= limit) {
      throw InvalidArgument{"index " + std::to_string(index) + " is not below " + std::to_string(limit)};
    }
  }
  return values;
}

}  // namespace troupe::compute
