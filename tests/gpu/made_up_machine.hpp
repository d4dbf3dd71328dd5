#pragma once

#include <fmt/core.h>
#include <sys/wait.h>

#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>
#include <string_view>

#include "gpu/stand_in_path.hpp"
#include "support/scratch_folder.hpp"

namespace troupe::testing {

struct Outcome {
  int status = 0;
  std::string output;
  std::string errors;
};

/// Runs the `troupe` command in a scratch folder, with the stand-in NVML and the emulated CUDA module.
class MadeUpMachine {
 public:
  ScratchFolder folder;

  /// `variables` are assignments in the shell's syntax. Without STAND_IN_GPUS among them there is no driver.
  [[nodiscard]] Outcome troupe(std::string_view variables, std::string_view arguments) const {
    const std::string command = fmt::format(
        "cd '{}' && env -u CUDA_VISIBLE_DEVICES -u TROUPE_SKIP_CUDA_CHECK -u TROUPE_ADDRESS "
        "LD_LIBRARY_PATH='{}' "
        "TROUPE_CUDA_MODULE='{}' {} '{}' {} >output 2>errors",
        folder.path().string(), stand_in_path(), stand_in_path("libemulated_cuda.so"), variables,
        stand_in_path("../../bin/troupe"), arguments);
    const int status = std::system(command.c_str());
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read("output"), read("errors")};
  }

  [[nodiscard]] std::string read(std::string_view name) const {
    std::ostringstream text;
    text << std::ifstream{folder / name}.rdbuf();
    return text.str();
  }
};

}  // namespace troupe::testing
