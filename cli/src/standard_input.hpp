#pragma once

#include <filesystem>
#include <string>

namespace troupe::cli {

/// All of standard input as a file that this machine's workers can read, in any order and more than once. Its
/// bytes go with this process, however that ends.
class StandardInput {
 public:
  /// Waits for the end of the input. Throws InvalidArgument if it is a terminal.
  StandardInput();
  StandardInput(const StandardInput&) = delete;
  StandardInput& operator=(const StandardInput&) = delete;
  ~StandardInput();

  [[nodiscard]] std::string path() const { return folder_ / "standard-input"; }
  /// The message, with "standard input" in place of that path.
  [[nodiscard]] std::string without_path(std::string message) const;

 private:
  std::filesystem::path folder_;
  int descriptor_ = -1;
};

}  // namespace troupe::cli
