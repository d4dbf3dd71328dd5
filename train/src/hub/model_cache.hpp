#pragma once

// One model's part of the cache, laid out as huggingface_hub lays it out:
//
//   models--OWNER--NAME/blobs/ETAG                 a file's content
//   models--OWNER--NAME/blobs/ETAG.incomplete      as much of it as has arrived
//   models--OWNER--NAME/snapshots/COMMIT/FILE      a link to a blob
//   models--OWNER--NAME/refs/REVISION              the commit of a branch or tag
//   models--OWNER--NAME/.no_exist/COMMIT/FILE      says that the commit has no such file
//   .locks/models--OWNER--NAME/ETAG.lock           held by whoever writes the blob

#include "hub/names.hpp"
#include "hub/settings.hpp"

#include <optional>
#include <vector>

namespace troupe::train::hub {

class ModelCache {
 public:
  ModelCache(const ModelName& name, const HubSettings& settings);

  [[nodiscard]] std::filesystem::path snapshot(const std::string& commit) const;
  [[nodiscard]] std::filesystem::path blob(const std::string& etag) const;
  [[nodiscard]] std::filesystem::path lock_file(const std::string& etag) const;
  /// The incomplete downloads of a blob, the longest first. Python puts a random word in their names.
  [[nodiscard]] std::vector<std::filesystem::path> partial_files(const std::string& etag) const;

  /// Makes the folders that a download needs.
  void prepare(const std::string& commit) const;
  /// Makes a blob appear in a snapshot. Where there are no links, a blob that `is_new` is moved there, and
  /// one that other snapshots may use is copied. The caller holds the blob's lock.
  void add_to_snapshot(const std::string& etag, const std::filesystem::path& file, bool is_new) const;

  /// The commit that `revision` stood for when it was last downloaded.
  [[nodiscard]] std::optional<std::string> commit_of(const std::string& revision) const;
  void set_commit(const std::string& revision, const std::string& commit) const;

  [[nodiscard]] bool is_marked_absent(const std::string& commit, const std::string& file) const;
  /// A mark only saves a request, so one that cannot be written is left out.
  void mark_absent(const std::string& commit, const std::string& file) const;

 private:
  std::filesystem::path root_;
  std::filesystem::path folder_;
  bool symlinks_;
};

/// The size of a regular file, or of the one that a link leads to. Nothing if there is none.
[[nodiscard]] std::optional<std::uint64_t> size_on_disk(const std::filesystem::path& file);

/// `path` with a random word and `suffix` added, for a file that no other process will write.
[[nodiscard]] std::filesystem::path unique_name(const std::filesystem::path& path, std::string_view suffix);

/// Renames a file, replacing any other of that name. Throws an Error that names it.
void move_file(const std::filesystem::path& from, const std::filesystem::path& to);

}  // namespace troupe::train::hub
