#include "compute/twin_trial.hpp"

#include "compute/plain_device.hpp"

#include <catch2/catch.hpp>

#include <algorithm>
#include <cmath>

namespace troupe::testing {

using compute::BFloat16;
using compute::DType;
using compute::Stream;
using compute::Tensor;

Trial::Trial(compute::Device& device, DType working_type, std::size_t misalignment)
    : device_{device},
      working_type_{working_type},
      misalignment_{misalignment},
      done_{device.make_event()},
      random_{static_cast<unsigned>(misalignment) + 1} {}

void Trial::finish() {
  device_.record(Stream::Compute, done_);
  device_.synchronize(done_, std::chrono::minutes{2});
}

Tensor Trial::working(std::size_t rows, std::size_t cols, float limit) {
  return uniform(working_type_, rows, cols, -limit, limit);
}

Tensor Trial::uniform(DType type, std::size_t rows, std::size_t cols, float low, float high) {
  std::vector<float> values(rows * cols);
  for (float& value : values) value = std::uniform_real_distribution{low, high}(random_);
  return upload(type, rows, cols, values);
}

Tensor Trial::indices(std::size_t count, std::size_t limit) {
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(random_() % (limit + 1)) - 1;
  return upload(DType::I32, 1, count, values);
}

Tensor Trial::upload(DType type, std::size_t rows, std::size_t cols, const std::vector<float>& values) {
  std::vector<std::byte> bytes(values.size() * size_of(type));
  const Tensor host{bytes.data(), type, 1, values.size()};
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (type == DType::F32) host.elements<float>()[i] = values[i];
    if (type == DType::BF16) host.elements<BFloat16>()[i] = BFloat16::from(values[i]);
    if (type == DType::I32) host.elements<std::int32_t>()[i] = static_cast<std::int32_t>(values[i]);
  }
  const std::size_t offset = misalignment_ * size_of(type);
  buffers_.push_back(device_.allocate(offset + bytes.size(), compute::Memory::Device));
  tensors_.push_back(buffers_.back().tensor(type, rows, cols, offset));
  device_.copy(Stream::Compute, host, tensors_.back());
  finish();
  return tensors_.back();
}

Tensor Trial::opaque(std::size_t rows, std::size_t cols, std::vector<float> values) {
  values.resize(rows * cols, NAN);
  const Tensor tensor = upload(working_type_, rows, cols, values);
  tensors_.pop_back();
  return tensor;
}

std::vector<float> Trial::download(const Tensor& tensor) {
  std::vector<std::byte> bytes(tensor.bytes());
  const Tensor host{bytes.data(), tensor.type, 1, tensor.size()};
  device_.copy(Stream::Compute, tensor, host);
  finish();
  std::vector<float> values(tensor.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (host.type == DType::F32) values[i] = host.elements<float>()[i];
    if (host.type == DType::BF16) values[i] = host.elements<BFloat16>()[i].value();
    if (host.type == DType::I32) values[i] = static_cast<float>(host.elements<std::int32_t>()[i]);
  }
  return values;
}

void compare_with_twin(compute::Device& device, DType working_type,
                       const std::function<void(Trial&)>& scenario, std::size_t misalignment) {
  const auto twin_device = make_plain_device();
  Trial twin{*twin_device, working_type, misalignment};
  Trial trial{device, working_type, misalignment};
  scenario(twin);
  scenario(trial);
  for (std::size_t made = 0; made < twin.tensors().size(); ++made) {
    const Tensor& tensor = twin.tensors()[made];
    const std::vector<float> expected = twin.download(tensor);
    const std::vector<float> actual = trial.download(trial.tensors().at(made));
    float largest = 0.1F;  // A result near zero still carries the rounding of its terms.
    for (const float value : expected) largest = std::fmax(largest, std::abs(value));
    const bool coarse = working_type == DType::BF16 || tensor.type == DType::BF16;
    const float tolerance = largest * (coarse ? 2e-2F : 2e-5F);
    const auto [wanted, got] = std::ranges::mismatch(expected, actual, [&](float a, float b) {
      return std::abs(a - b) <= tolerance || (std::isnan(a) && std::isnan(b));
    });
    const bool agree = wanted == expected.end();
    INFO(device.name() << ": tensor " << made << ", " << to_string(tensor) << ", misaligned by "
                       << misalignment << ", has " << (agree ? 0 : *got) << " for " << (agree ? 0 : *wanted)
                       << " at element " << wanted - expected.begin());
    CHECK(agree);
  }
}

}  // namespace troupe::testing
