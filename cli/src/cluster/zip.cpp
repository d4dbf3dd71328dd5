#include "zip.hpp"

#include <troupe/runtime/error.hpp>

#include "text.hpp"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <clocale>
#include <memory>
#include <vector>

namespace troupe::cli {
namespace {

using Archive = std::unique_ptr<archive, int (*)(archive*)>;
constexpr std::size_t zip_chunk_bytes = 1 << 18;

/// libarchive converts names to the thread's character set, and the default one has only ASCII.
class Utf8Names {
 public:
  Utf8Names() : locale_{newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr)}, previous_{uselocale(locale_)} {}
  Utf8Names(const Utf8Names&) = delete;
  Utf8Names& operator=(const Utf8Names&) = delete;
  ~Utf8Names() {
    uselocale(previous_);
    if (locale_ != nullptr) freelocale(locale_);
  }

 private:
  locale_t locale_;
  locale_t previous_;
};

/// Counts entries and bytes against the limits.
class ZipBudget {
 public:
  explicit ZipBudget(ZipLimits limits) : limits_{limits} {}

  void add_entry() {
    if (++entries_ <= limits_.entries) return;
    throw LimitExceeded{
        fmt::format("the working folder has more than {} files and folders", limits_.entries)};
  }
  void add_bytes(std::uint64_t bytes) {
    if (bytes > limits_.bytes - bytes_) {
      throw LimitExceeded{"the working folder holds more than " + bytes_text(limits_.bytes) + " unpacked"};
    }
    bytes_ += bytes;
  }

 private:
  ZipLimits limits_;
  std::size_t entries_ = 0;
  std::uint64_t bytes_ = 0;
};

std::string error_text_of(const Archive& zip) {
  const char* text = archive_error_string(zip.get());
  return text != nullptr ? text : "it is damaged";
}

class ZipReader {
 public:
  ZipReader(std::string_view bytes, ZipLimits limits) : declared_{limits} {
    if (bytes.empty()) throw InvalidData{"cannot read the archive: it is empty"};
    archive_read_support_format_zip_seekable(zip_.get());
    archive_read_support_format_tar(zip_.get());
    archive_read_support_filter_gzip(zip_.get());
    archive_read_support_filter_xz(zip_.get());
    if (archive_read_open_memory(zip_.get(), bytes.data(), bytes.size()) != ARCHIVE_OK) refuse();
  }

  /// Moves to the next entry, which is a file or folder with a safe path. False after the last.
  bool next() {
    const int status = archive_read_next_header(zip_.get(), &entry_);
    if (status == ARCHIVE_EOF) return false;
    if (status != ARCHIVE_OK || archive_entry_pathname(entry_) == nullptr) refuse();
    const Path name = path();
    if (name.empty() || name.is_absolute() || std::ranges::count(name, Path{".."}) > 0) {
      throw InvalidData{fmt::format("the archive's entry \"{}\" lies outside its folder", name.string())};
    }
    if (archive_entry_hardlink(entry_) != nullptr ||
        (!is_folder() && archive_entry_filetype(entry_) != AE_IFREG)) {
      throw InvalidData{fmt::format("the archive's entry \"{}\" is a link or a device", name.string())};
    }
    declared_.add_entry();
    declared_.add_bytes(archive_entry_size(entry_));
    return true;
  }

  [[nodiscard]] Path path() const { return archive_entry_pathname(entry_); }
  [[nodiscard]] bool is_folder() const { return archive_entry_filetype(entry_) == AE_IFDIR; }
  [[nodiscard]] bool is_runnable() const { return (archive_entry_perm(entry_) & 0111) != 0; }

  /// The entry's next bytes; none at its end.
  std::string_view read() {
    buffer_.resize(zip_chunk_bytes);
    const la_ssize_t count = archive_read_data(zip_.get(), buffer_.data(), buffer_.size());
    if (count < 0) refuse();
    return {buffer_.data(), static_cast<std::size_t>(count)};
  }

 private:
  [[noreturn]] void refuse() const { throw InvalidData{"cannot read the archive: " + error_text_of(zip_)}; }

  Utf8Names names_;
  Archive zip_{archive_read_new(), archive_read_free};
  archive_entry* entry_ = nullptr;
  ZipBudget declared_;
  std::string buffer_;
};

/// Paths relative to the folder, sorted. Checks the limits before any file is read.
std::vector<Path> paths_to_zip(const Path& folder, std::span<const std::string> excluded) {
  namespace fs = std::filesystem;
  if (!fs::is_directory(folder)) throw NotFound{"the working folder " + folder.string() + " is not a folder"};
  ZipBudget budget{{}};
  std::vector<Path> paths;
  for (fs::recursive_directory_iterator entry{folder, fs::directory_options::follow_directory_symlink}, end;
       entry != end; ++entry) {
    const Path path = entry->path().lexically_relative(folder);
    const auto matches = [&](std::string glob) {
      if (glob.starts_with("./")) glob.erase(0, 2);
      if (glob.ends_with('/')) glob.pop_back();
      return fnmatch(glob.c_str(), path.c_str(), 0) == 0 ||
             fnmatch(glob.c_str(), path.filename().c_str(), 0) == 0;
    };
    if (path.filename() == ".git" || std::ranges::any_of(excluded, matches)) {
      entry.disable_recursion_pending();
      continue;
    }
    if (path.native().find('\\') != std::string::npos) {
      throw InvalidData{
          entry->path().string() +
          " has a backslash in its name, which a zip takes for a folder; --exclude leaves it out"};
    }
    std::error_code broken_link;
    if (entry->is_regular_file(broken_link)) {
      budget.add_bytes(entry->file_size());
    } else if (!entry->is_directory(broken_link)) {
      throw InvalidData{entry->path().string() +
                        " is not a file or folder, nor a link to one; --exclude leaves it out"};
    }
    budget.add_entry();
    paths.push_back(path);
  }
  std::ranges::sort(paths);
  return paths;
}

la_ssize_t append_to_string(archive* /*zip*/, void* output, const void* bytes, std::size_t size) {
  static_cast<std::string*>(output)->append(static_cast<const char*>(bytes), size);
  return static_cast<la_ssize_t>(size);
}

}  // namespace

std::string zip_folder(const Path& folder, std::span<const std::string> excluded) {
  const Utf8Names names;
  std::string output;
  const Archive zip{archive_write_new(), archive_write_free};
  const auto check = [&](la_ssize_t status) {
    if (status < 0) throw IoError{fmt::format("cannot zip {}: {}", folder.string(), error_text_of(zip))};
    if (output.size() > largest_zip) {
      throw LimitExceeded{fmt::format("{} zips to more than {}; --exclude leaves files out", folder.string(),
                                      bytes_text(largest_zip))};
    }
  };
  check(archive_write_set_format_zip(zip.get()));
  check(archive_write_set_options(zip.get(), "zip:compression-level=1"));
  check(archive_write_set_bytes_per_block(zip.get(), 0));
  check(archive_write_open(zip.get(), &output, nullptr, append_to_string, nullptr));
  for (const Path& path : paths_to_zip(folder, excluded)) {
    const std::filesystem::file_status found = status(folder / path);
    const bool is_file = is_regular_file(found);
    const bool runnable = (static_cast<unsigned>(found.permissions()) & 0111U) != 0;
    const std::unique_ptr<archive_entry, void (*)(archive_entry*)> entry{archive_entry_new(),
                                                                         archive_entry_free};
    archive_entry_set_pathname(entry.get(), path.c_str());
    archive_entry_set_mode(entry.get(), (is_file ? AE_IFREG : AE_IFDIR) | (runnable ? 0755 : 0644));
    if (is_file) archive_entry_set_size(entry.get(), static_cast<la_int64_t>(file_size(folder / path)));
    check(archive_write_header(zip.get(), entry.get()));
    if (!is_file) continue;
    const Descriptor file{folder / path, O_RDONLY};
    for (std::string chunk; !(chunk = file.read(zip_chunk_bytes)).empty();) {
      check(archive_write_data(zip.get(), chunk.data(), chunk.size()));
    }
  }
  check(archive_write_close(zip.get()));
  return output;
}

namespace {

/// libarchive does not recognise an archive of nothing, which is its closing record alone.
bool is_empty_zip(std::string_view zip) { return zip.size() == 22 && zip.starts_with("PK\5\6"); }

}  // namespace

void check_zip(std::string_view zip, ZipLimits limits) {
  if (is_empty_zip(zip)) return;
  for (ZipReader reader{zip, limits}; reader.next();) {
  }
}

void unzip(std::string_view zip, const Path& folder, ZipLimits limits) {
  if (is_empty_zip(zip)) return;
  ZipBudget written{limits};
  for (ZipReader reader{zip, limits}; reader.next();) {
    const Path path = folder / reader.path();
    create_directories(reader.is_folder() ? path : path.parent_path());
    if (reader.is_folder()) continue;
    const Descriptor file{path, O_WRONLY | O_CREAT | O_TRUNC, reader.is_runnable() ? 0755U : 0644U};
    for (std::string_view chunk; !(chunk = reader.read()).empty();) {
      written.add_bytes(chunk.size());
      file.write(chunk, path.string());
    }
  }
}

}  // namespace troupe::cli
