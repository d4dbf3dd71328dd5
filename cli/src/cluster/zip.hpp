#pragma once

#include "files.hpp"

#include <span>
#include <string>
#include <string_view>

namespace troupe::cli {

inline constexpr std::uint64_t largest_zip = 512ULL << 20;

struct ZipLimits {
  std::uint64_t bytes = 2ULL << 30;  ///< Once unpacked.
  std::size_t entries = 100'000;
};

/// Zips a folder's content, following links. The same content gives the same bytes. Leaves out `.git`, and
/// whatever's name or relative path matches one of the globs. Throws LimitExceeded.
[[nodiscard]] std::string zip_folder(const Path& folder, std::span<const std::string> excluded);

/// These two also read a tar archive, which may be compressed with gzip or xz.
/// Throws InvalidData or LimitExceeded for an archive whose table of contents `unzip` would refuse.
void check_zip(std::string_view zip, ZipLimits limits = {});

/// ZIP-1 (contained): only files and folders are made, all inside `folder`, and no more than `limits` allow,
/// whatever sizes the archive declares. Files keep their run bits.
void unzip(std::string_view zip, const Path& folder, ZipLimits limits = {});

}  // namespace troupe::cli
