#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "spawn.hpp"
#include "system/posix.hpp"

namespace troupe::detail {

/// Carries `HeldLibraries::description` from a driver to its nodes, in its program's environment.
inline constexpr const char* libraries_variable = "TROUPE_LIBRARIES";

/// A program's own shared libraries, kept open so that it can be started again with the same code after a
/// deploy has replaced or removed their files.
class HeldLibraries {
 public:
  struct Library {
    std::filesystem::path path;
    Fd file;
  };

  HeldLibraries() = default;
  /// Takes hold of another process's. Those that cannot be opened are left to the loader.
  explicit HeldLibraries(std::string_view description);
  /// The loaded libraries that another machine cannot be expected to have.
  static HeldLibraries of_this_process();

  /// Two lines for each: its path, and where it can be opened now.
  [[nodiscard]] std::string description() const;
  /// The same with their own paths twice, for a process that will not stay.
  [[nodiscard]] std::string lasting_description() const;
  [[nodiscard]] const std::vector<Library>& all() const { return libraries_; }

  /// Has `spawn` load the held file of each library whose path now leads elsewhere, by a link in `folder`.
  void link_replaced(Spawn& spawn, const std::filesystem::path& folder) const;

 private:
  void hold(const std::filesystem::path& path, const std::string& source);

  std::vector<Library> libraries_;
};

}  // namespace troupe::detail
