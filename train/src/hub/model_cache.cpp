#include "hub/model_cache.hpp"

#include <troupe/runtime/error.hpp>

#include "files/output_file.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <iomanip>
#include <random>

namespace troupe::train::hub {
namespace {

namespace fs = std::filesystem;

/// Lets `fill` write a file under another name, which becomes `path` when it is whole. Unlike
/// write_atomically, it is safe when several processes write the same path.
template <class Fill>
void replace_file(const fs::path& path, const Fill& fill) {
  const fs::path pending = unique_name(path, ".tmp");
  try {
    fill(pending);
    move_file(pending, path);
  } catch (...) {
    unlink(pending.c_str());
    throw;
  }
}

}  // namespace

ModelCache::ModelCache(const ModelName& name, const HubSettings& settings)
    : root_{settings.cache},
      folder_{root_ /
              ("models--" + std::string{name.repository}.replace(name.repository.find('/'), 1, "--"))},
      symlinks_{settings.symlinks} {}

fs::path ModelCache::snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }

fs::path ModelCache::blob(const std::string& etag) const { return folder_ / "blobs" / etag; }

fs::path ModelCache::lock_file(const std::string& etag) const {
  return root_ / ".locks" / folder_.filename() / (etag + ".lock");
}

std::vector<fs::path> ModelCache::partial_files(const std::string& etag) const {
  std::vector<std::pair<std::uint64_t, fs::path>> found;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator{folder_ / "blobs", ignored}) {
    const std::string name = entry.path().filename();
    if (name.starts_with(etag + ".") && name.ends_with(".incomplete"))
      found.emplace_back(size_on_disk(entry.path()).value_or(0), entry.path());
  }
  std::ranges::sort(found, std::greater{});
  std::vector<fs::path> files;
  files.reserve(found.size());
  for (auto& [size, file] : found) files.push_back(std::move(file));
  return files;
}

void ModelCache::prepare(const std::string& commit) const {
  make_folder(folder_ / "blobs");
  make_folder(snapshot(commit));
  make_folder(root_ / ".locks" / folder_.filename());
  // Tells backup programs to skip the cache. They know it by this line.
  if (const fs::path tag = root_ / "CACHEDIR.TAG"; !size_on_disk(tag))
    std::ofstream{tag} << "Signature: 8a477f597d28d172789f06886806bc55\n";
}

void ModelCache::add_to_snapshot(const std::string& etag, const fs::path& file, bool is_new) const {
  if (symlinks_) {
    const fs::path pending = unique_name(file, ".tmp");
    if (symlink(("../../blobs/" + etag).c_str(), pending.c_str()) == 0) {
      move_file(pending, file);
      return;
    }
    if (errno != EPERM && errno != EOPNOTSUPP && errno != ENOSYS)
      throw_errno("cannot create " + file.string());
  }
  if (is_new) {
    move_file(blob(etag), file);
    return;
  }
  replace_file(file, [&](const fs::path& pending) {
    std::error_code error;
    fs::copy_file(blob(etag), pending, error);
    errno = error.value();
    if (error) throw_errno("cannot write " + file.string());
  });
}

std::optional<std::string> ModelCache::commit_of(const std::string& revision) const {
  if (is_hash(revision)) return revision;
  const fs::path ref = folder_ / "refs" / revision;
  std::string commit;
  if (size_on_disk(ref)) std::ifstream{ref} >> std::setw(100) >> commit;
  if (!is_hash(commit)) return std::nullopt;
  return commit;
}

void ModelCache::set_commit(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) == commit) return;
  const fs::path ref = folder_ / "refs" / revision;
  make_folder(ref.parent_path());
  replace_file(ref, [&](const fs::path& pending) {
    OutputFile file{pending};
    file.write(commit);  // Python would take a line end for part of the hash.
    file.sync();
  });
}

bool ModelCache::is_marked_absent(const std::string& commit, const std::string& file) const {
  return size_on_disk(folder_ / ".no_exist" / commit / file).has_value();
}

void ModelCache::mark_absent(const std::string& commit, const std::string& file) const {
  if (is_marked_absent(commit, file)) return;
  std::error_code ignored;
  create_directories(folder_ / ".no_exist" / commit, ignored);
  std::ofstream{folder_ / ".no_exist" / commit / file}.close();
}

std::optional<std::uint64_t> size_on_disk(const fs::path& file) {
  std::error_code error;
  const std::uint64_t size = file_size(file, error);
  if (error) return std::nullopt;
  return size;
}

fs::path unique_name(const fs::path& path, std::string_view suffix) {
  return fmt::format("{}.{:08x}{}", path.string(), std::random_device{}(), suffix);
}

void move_file(const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::rename(from, to, error);
  errno = error.value();
  if (error) throw_errno("cannot create " + to.string());
}

}  // namespace troupe::train::hub
