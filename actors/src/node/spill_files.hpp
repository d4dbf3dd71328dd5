#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "private_folder.hpp"

namespace troupe::detail {

/// Makes the file `number` of `size` bytes, and returns a path by which this user's processes can open it.
/// Without content, the space is still claimed now, so that writing through a mapping cannot fault.
std::string make_spill_file(const std::string& folder, std::uint64_t number, std::uint64_t size,
                            const char* content);
/// Takes what `make_spill_file` returned.
void remove_spill_file(const std::string& folder, const std::string& file);

/// While this lives, the files that are made in `folder.path()` are safe from cleaners.
///
/// STORE-4 (nothing lost to a cleaner): up to `most_held` files are kept open and read through their
/// descriptors, so removing their names loses nothing. A folder that has gone is replaced for the next file.
class SpillKeeper {
 public:
  SpillKeeper(PrivateFolder& folder, std::size_t most_held);
  SpillKeeper(const SpillKeeper&) = delete;
  SpillKeeper& operator=(const SpillKeeper&) = delete;
  ~SpillKeeper();

  /// Removes the folder for good, although the store's thread may still be making files.
  void remove_folder();

 private:
  friend std::string make_spill_file(const std::string&, std::uint64_t, std::uint64_t, const char*);
  friend void remove_spill_file(const std::string&, const std::string&);

  std::string make_file(std::uint64_t number, std::uint64_t size, const char* content);
  void remove_file(const std::string& file);

  PrivateFolder& folder_;
  std::size_t most_held_;
  std::mutex making_;
  /// Indexed by descriptor: the file's number, or 0. For the store's thread alone.
  std::vector<std::uint64_t> numbers_;
  std::size_t held_ = 0;
};

/// How many spilled files a node keeps open: a quarter of the descriptors that it may have, up to 65,536.
/// A node that is a thread of its host takes a sixteenth, up to 256.
std::size_t spill_files_to_hold(bool in_host);

}  // namespace troupe::detail
