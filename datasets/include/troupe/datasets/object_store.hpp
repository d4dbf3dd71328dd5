#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

/// Objects in S3, or in a store that speaks its protocol, named as s3://bucket/key. `InputFile` reads them.
/// The credentials and the endpoint come from the environment; docs/object-stores.md lists the variables.
///
/// Every call blocks, and may be made from any thread. A request that is throttled or broken is tried again
/// within a bound. Then, and for a refused key, the call throws IoError. A missing bucket is NotFound.
namespace troupe::datasets {

/// Whether the path is an s3:// URI, where nothing can be renamed or locked.
[[nodiscard]] bool is_remote(std::string_view path);

/// The URI without slashes at its end. Throws InvalidArgument if it has no bucket, or a part that is empty,
/// "." or "..".
[[nodiscard]] std::string normal_uri(std::string_view uri);

/// An object, or a folder. A folder is what some keys have in common before a slash.
struct ObjectInfo {
  std::string name;  ///< The last part of its URI.
  bool is_folder = false;
  std::uint64_t size = 0;
};

/// Looks up an object or folder. Returns nothing if the bucket has no such entry. Throws NotFound if the
/// bucket is missing, and IoError if the request fails.
[[nodiscard]] std::optional<ObjectInfo> find_object(const std::string& uri);

/// What is directly in a folder, sorted by name. It is empty if there is no such folder.
[[nodiscard]] std::vector<ObjectInfo> list_objects(const std::string& folder);

/// Removes an object, or a folder with all that it holds. It does nothing if there is neither, and refuses a
/// whole bucket. The folder above stays, even if it is then empty.
void remove_objects(const std::string& uri);

/// Writes one object, which appears whole at `commit` or not at all. For one thread at a time.
class ObjectWriter {
 public:
  /// Begins an upload to `uri`. An existing object of that name stays unchanged until `commit`.
  explicit ObjectWriter(const std::string& uri);
  ObjectWriter(const ObjectWriter&) = delete;
  ObjectWriter& operator=(const ObjectWriter&) = delete;
  /// Drops what was not committed.
  ~ObjectWriter();

  /// Appends bytes. They are buffered and uploaded in parts of about 10 MiB, and `commit` sends the rest.
  /// After each 80 MiB it blocks until the uploads catch up. A failed upload may be reported only by a later
  /// `write` or by `commit`.
  void write(std::span<const std::byte> bytes);
  /// Replaces any object of this name.
  void commit();

 private:
  struct Upload;
  std::unique_ptr<Upload> upload_;
};

}  // namespace troupe::datasets
