#pragma once

#include <troupe/gpu/cuda.hpp>

#include <string>
#include <vector>

namespace troupe::testing {

/// Collects a device's warnings.
struct Warnings {
  std::vector<std::string> heard;

  [[nodiscard]] gpu::Warn listener() {
    return [this](const std::string& warning) { heard.push_back(warning); };
  }
};

}  // namespace troupe::testing
