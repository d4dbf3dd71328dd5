#pragma once

#include <troupe/gpu/shared_library.hpp>
#include <troupe/runtime/error.hpp>

#include <fmt/core.h>

#include <array>
#include <string>

namespace troupe::gpu {

/// An initialised NVML. Its few types are declared here, so that discovery needs no toolkit.
class Nvml {
 public:
  struct Memory {
    unsigned long long total;
    unsigned long long free;
    unsigned long long used;
  };
  using Gpu = void*;

  Nvml() : library_{{"libnvidia-ml.so.1"}}, shut_down_{library_.function<int()>("nvmlShutdown")} {
    call("nvmlInit_v2");
  }
  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;
  ~Nvml() { shut_down_(); }

  /// The arguments' types must be exactly those of the function's parameters.
  template <class... Arguments>
  void call(const char* name, Arguments... arguments) const {
    const int status = library_.function<int(Arguments...)>(name)(arguments...);
    if (status == 0) return;
    const char* reason = library_.function<const char*(int)>("nvmlErrorString")(status);
    throw Unsupported{fmt::format("{}: {}", name, reason)};
  }

  /// Calls a function whose last parameters are a buffer for text and its size.
  template <class... Arguments>
  [[nodiscard]] std::string text(const char* name, Arguments... arguments) const {
    std::array<char, 96> buffer{};
    call(name, arguments..., buffer.data(), static_cast<unsigned>(buffer.size()));
    return buffer.data();
  }

  [[nodiscard]] unsigned gpu_count() const {
    unsigned count = 0;
    call("nvmlDeviceGetCount_v2", &count);
    return count;
  }

  [[nodiscard]] Gpu gpu(unsigned index) const {
    Gpu gpu = nullptr;
    call("nvmlDeviceGetHandleByIndex_v2", index, &gpu);
    return gpu;
  }

 private:
  SharedLibrary library_;
  int (*shut_down_)();
};

}  // namespace troupe::gpu
