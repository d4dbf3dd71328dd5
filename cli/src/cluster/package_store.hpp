#pragma once

#include "files.hpp"

#include <mutex>
#include <string>
#include <string_view>

namespace troupe::cli {

/// Starts the name of a package whose name goes on with its SHA-256.
inline constexpr std::string_view hashed_package_prefix = "troupe_";

/// Uploaded working folders, as zip or tar files. Past its capacity it drops those used longest ago, but
/// never the newest. Callable from any thread. A name that is not an archive's plain name throws
/// InvalidArgument.
class PackageStore {
 public:
  PackageStore(Path folder, std::uint64_t capacity);

  /// Counts as a use.
  [[nodiscard]] bool has(const std::string& name);
  /// Throws as `check_zip` does, and InvalidData if the name has a hash of other bytes.
  void add(const std::string& name, std::string_view zip);
  /// Gives the package a second name, which outlasts its place in the store. Throws NotFound.
  void link(const std::string& name, const Path& destination);
  /// The same without taking room on the disk, but at the cost of a descriptor.
  [[nodiscard]] Descriptor open(const std::string& name) const;

 private:
  [[nodiscard]] Path path_of(const std::string& name) const;

  Path folder_;
  std::uint64_t capacity_;
  std::mutex mutex_;
};

}  // namespace troupe::cli
