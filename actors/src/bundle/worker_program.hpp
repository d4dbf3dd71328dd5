#pragma once

#include <troupe/runtime/registry.hpp>

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "bundle/held_libraries.hpp"

namespace troupe::detail {

/// The role in which a worker executable only names its libraries, by `describe_this_program`.
inline constexpr std::string_view describing_role = "describe";

/// The program that is started for each worker and node, held as it is now whatever becomes of its files.
struct WorkerProgram {
  /// This process's own. Throws InvalidArgument if `code` has not been through serve_if_worker.
  static std::shared_ptr<const WorkerProgram> own(const Registry& code);
  /// Runs the executable once, and throws InvalidArgument unless it reaches serve_if_worker.
  static std::shared_ptr<const WorkerProgram> separate(const std::string& executable);

  /// Valid while this lives.
  [[nodiscard]] std::string held_path() const { return path_for_others(file); }

  std::filesystem::path path;
  Fd file;
  std::vector<std::string> arguments;
  HeldLibraries libraries;
};

[[noreturn]] void describe_this_program();

}  // namespace troupe::detail
