#pragma once

// Every file that a dataset reads or writes is listed, opened and renamed here, through Arrow's file-system
// interface. A path is local, or an s3:// URI.

#include "listing.hpp"
#include "storage/object_store.hpp"

#include <arrow/io/interfaces.h>

#include <memory>
#include <optional>
#include <string>

namespace troupe::datasets {

/// What a path or a URI stands for, in any current folder. Throws InvalidArgument for an unknown scheme.
[[nodiscard]] std::string absolute_path(const std::string& path);

[[nodiscard]] PathKind kind_of_path(const std::string& path);
/// A text that changes when the file does: its size, and when it was last written or its ETag.
[[nodiscard]] std::string stamp_of_file(const std::string& path);
[[nodiscard]] std::vector<std::string> names_in_folder(const std::string& folder);
/// With any missing folders above it. An object store needs none.
void make_folder(const std::string& folder);
/// With all that it holds. What cannot be removed stays.
void remove_folder(const std::string& folder);
/// Does nothing if there is no such file.
void remove_file(const std::string& path);
/// For local paths.
void move_path(const std::string& from, const std::string& to);
/// Returns once a file, or a folder's list of names, would outlast a power cut.
void sync_to_disk(const std::string& path);
/// Whether this process can open the file, or sees the folder. In an object store, a folder that holds
/// nothing yet is visible if its bucket is.
[[nodiscard]] bool is_visible(const std::string& path);
/// The first path that is not visible, and why, to follow "cannot see". It tries one path of each bucket.
[[nodiscard]] std::optional<std::string> first_unseen(const std::vector<std::string>& paths);

/// Throws InvalidArgument for a pipe or a device, which might never answer.
[[nodiscard]] std::shared_ptr<arrow::io::RandomAccessFile> open_input(const std::string& path);
/// As many as there are, up to `most`.
[[nodiscard]] std::string first_bytes(const std::string& path, std::int64_t most);
/// In an object store the file appears at `Close`, and never after `Abort` or without `Close`.
[[nodiscard]] std::shared_ptr<arrow::io::OutputStream> create_file(const std::string& path);
/// A reader sees the old content or the new, also after a crash.
void replace_file(const std::string& path, std::string_view content);

}  // namespace troupe::datasets
