#pragma once

// What the datasets' own code needs of an object store, beyond the public header.

#include <troupe/datasets/object_store.hpp>

#include "listing.hpp"

#include <arrow/io/type_fwd.h>

namespace troupe::datasets {

/// Promises that objects do not change while it lives. This thread then asks the store about each only once,
/// and not at all if a listing has shown it. It costs local paths nothing.
class SteadyObjects {
 public:
  /// For every object. The thread must run no other task meanwhile.
  SteadyObjects();
  /// For one object, such as the file that a task reads.
  explicit SteadyObjects(const std::string& path);
  SteadyObjects(const SteadyObjects&) = delete;
  SteadyObjects& operator=(const SteadyObjects&) = delete;
  ~SteadyObjects();

  struct Knowledge;

 private:
  std::shared_ptr<Knowledge> known_;
};

[[nodiscard]] PathKind kind_of_object(const std::string& uri);
[[nodiscard]] std::vector<std::string> names_of_objects(const std::string& folder);
/// Its size and its ETag.
[[nodiscard]] std::string stamp_of_object(const std::string& uri);
/// It makes at most one request. Throws NotFound, or InvalidArgument for a folder.
[[nodiscard]] std::shared_ptr<arrow::io::RandomAccessFile> open_object(const std::string& uri);

/// An object that an `InputFile` reads.
class RemoteInput {
 public:
  explicit RemoteInput(const std::string& uri);

  [[nodiscard]] std::uint64_t size() const;
  /// The bytes must lie within the object.
  void read(std::uint64_t offset, std::span<std::byte> bytes) const;

 private:
  std::string uri_;
  std::shared_ptr<arrow::io::RandomAccessFile> file_;
};

}  // namespace troupe::datasets
