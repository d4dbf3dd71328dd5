#include "package_store.hpp"

#include <troupe/runtime/error.hpp>

#include "zip.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <map>

namespace troupe::cli {
namespace {

bool is_archive(std::string_view name) {
  return std::ranges::any_of(std::array{".zip", ".tar.gz", ".tgz", ".tar.xz"}, [&](std::string_view ending) {
    return name.size() > ending.size() && name.ends_with(ending);
  });
}

bool mark_used(const Path& file) {
  std::error_code missing;
  last_write_time(file, std::filesystem::file_time_type::clock::now(), missing);
  return !missing;
}

}  // namespace

PackageStore::PackageStore(Path folder, std::uint64_t capacity)
    : folder_{std::move(folder)}, capacity_{capacity} {
  create_directories(folder_);
  for (const Path& file : std::filesystem::directory_iterator{folder_}) {
    if (!is_archive(file.filename().native())) remove(file);  // An upload that a crash cut short.
  }
}

Path PackageStore::path_of(const std::string& name) const {
  const bool plain = std::ranges::all_of(name, [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '-' || letter == '.';
  });
  if (!plain || name.size() > 200 || !is_archive(name)) {
    throw InvalidArgument{
        "a package's name has at most 200 letters, digits, '_', '-' and '.', and ends in .zip, .tar.gz, .tgz "
        "or .tar.xz"};
  }
  return folder_ / name;
}

bool PackageStore::has(const std::string& name) { return mark_used(path_of(name)); }

void PackageStore::add(const std::string& name, std::string_view zip) {
  const Path added = path_of(name);
  if (name.starts_with(hashed_package_prefix) &&
      name.substr(hashed_package_prefix.size()) != sha256_hex(zip) + ".zip") {
    throw InvalidData{"the upload does not have the SHA-256 in its name, " + name};
  }
  check_zip(zip);

  const std::lock_guard lock{mutex_};
  replace_file(added, zip);
  mark_used(added);
  std::uint64_t total = 0;
  std::multimap<std::filesystem::file_time_type, Path> others;
  for (const auto& file : std::filesystem::directory_iterator{folder_}) {
    total += file.file_size();
    if (file.path() != added) others.emplace(file.last_write_time(), file.path());
  }
  for (const auto& [used, file] : others) {
    if (total <= capacity_) break;
    total -= file_size(file);
    remove(file);
  }
}

void PackageStore::link(const std::string& name, const Path& destination) {
  if (!has(name)) throw NotFound{"the package " + name + " is not on the head; upload it first"};
  create_hard_link(path_of(name), destination);
}

Descriptor PackageStore::open(const std::string& name) const { return {path_of(name), O_RDONLY}; }

}  // namespace troupe::cli
