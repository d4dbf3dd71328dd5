#pragma once

#include "files/output_file.hpp"

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

namespace troupe::train {

/// Writes scalars for TensorBoard, to a new event file in a folder.
class ScalarLog {
 public:
  /// TensorBoard drops what the folder's earlier files hold for `first_step` and later.
  ScalarLog(const std::filesystem::path& folder, std::uint64_t first_step);

  /// Each entry but "step" becomes a scalar.
  void write(std::uint64_t step, const std::map<std::string, double>& scalars);
  void share() { file_.share(); }

 private:
  void write_event(std::uint64_t step, const std::string& content);

  OutputFile file_;
};

}  // namespace troupe::train
