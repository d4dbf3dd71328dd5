// One actor's kernel feeds another's. Both have half of one GPU, so the elements never leave its memory.

#include <troupe/gpu/device_array.hpp>
#include <troupe/troupe.hpp>

#include <cuda_runtime_api.h>

#include <cstdint>
#include <iostream>

using troupe::gpu::DeviceArray;

constexpr unsigned block_threads = 256;

__global__ void write_ramp(float* values, unsigned count, float start) {
  const unsigned i = (blockIdx.x * block_threads) + threadIdx.x;
  if (i < count) values[i] = start + static_cast<float>(i);
}

__global__ void add_to(float* sums, const float* values, unsigned count) {
  const unsigned i = (blockIdx.x * block_threads) + threadIdx.x;
  if (i < count) sums[i] += values[i];
}

/// Queues a kernel on the array's stream, with a thread for each element.
template <class Kernel, class... Arguments>
void launch_over(const DeviceArray<float>& array, Kernel kernel, Arguments... arguments) {
  cudaLaunchConfig_t config{};
  config.gridDim = dim3{static_cast<unsigned>((array.size() + block_threads - 1) / block_threads)};
  config.blockDim = dim3{block_threads};
  config.stream = array.stream();
  const cudaError_t status = cudaLaunchKernelEx(&config, kernel, arguments...);
  if (status != cudaSuccess) throw std::runtime_error{cudaGetErrorString(status)};
}

struct Source {
  // It returns while its kernel is still queued. A reader gets the array once that has run.
  DeviceArray<float> next(troupe::Context& context, unsigned count) {
    DeviceArray<float> values{context, {count}};
    launch_over(values, write_ramp, values.mutable_data(), count, static_cast<float>(batches++));
    return values;
  }
  int batches = 0;
};

struct Sum {
  Sum(troupe::Context& context, unsigned count)
      : sums{DeviceArray<float>::from_host(context, std::vector<float>(count))} {}

  void add(const DeviceArray<float>& values) {
    launch_over(sums, add_to, sums.mutable_data(), values.data(), static_cast<unsigned>(sums.size()));
  }
  [[nodiscard]] float last() const { return sums.to_host().back(); }
  DeviceArray<float> sums;
};

int main(int argc, char** argv) try {
  troupe::Registry code;
  code.add_actor<Source>("Source").add<&Source::next>("next");
  code.add_actor<Sum, unsigned>("Sum").add<&Sum::add>("add").add<&Sum::last>("last");
  troupe::serve_if_worker(code, argc, argv);
  const troupe::Runtime runtime = troupe::start(code);

  constexpr unsigned count = 1000;
  const auto source = runtime.spawn<Source>({.gpus = 0.5});
  const auto sum = runtime.spawn<Sum>({.gpus = 0.5}, count);
  std::vector<troupe::Future<void>> added(10);
  for (troupe::Future<void>& batch : added) batch = sum.call<&Sum::add>(source.call<&Source::next>(count));
  troupe::get_all(added);
  std::cout << "the last sum is " << sum.call<&Sum::last>().get() << '\n';
} catch (const troupe::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
