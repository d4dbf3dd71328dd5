#pragma once

#include <troupe/datasets/batch.hpp>
#include <troupe/datasets/options.hpp>

#include <arrow/io/interfaces.h>

#include <filesystem>
#include <memory>
#include <string>

namespace parquet::arrow {
class FileWriter;
}

namespace troupe::datasets {

/// Writes batches of one schema to one file.
class FileWriter {
 public:
  FileWriter(std::string path, const Schema& schema, const WriteOptions& options);
  FileWriter(const FileWriter&) = delete;
  FileWriter& operator=(const FileWriter&) = delete;
  ~FileWriter();

  void write(const Batch& batch);
  /// Returns once the file is on disk, with any warnings for the user.
  [[nodiscard]] std::vector<std::string> finish();

 private:
  void append_cell(std::string& line, std::string_view text, bool is_text);

  std::string path_;
  WriteOptions options_;
  char delimiter_;
  std::shared_ptr<arrow::io::OutputStream> stream_;
  std::unique_ptr<parquet::arrow::FileWriter> parquet_;
  std::vector<int> hollow_columns_;  ///< With an empty struct, which Parquet cannot hold, and so as text.
  std::vector<std::string> warnings_;
  bool guarded_formula_ = false;
  bool wrote_blank_row_ = false;
};

/// The extension of a format that can be written. Throws InvalidArgument for another.
[[nodiscard]] std::string_view written_extension(Format format);

/// Throws InvalidArgument if the name is that of a file in a format that cannot be written, such as a.xlsx.
void refuse_other_formats(const std::filesystem::path& destination);

/// A hidden folder beside a destination, in which that is put together. It goes with this object.
///
/// WRITE-1 (all or nothing): nothing is at the destination until all of it is.
class Staging {
 public:
  /// Throws AlreadyExists unless the destination is new, or an empty folder.
  explicit Staging(std::filesystem::path destination);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }
  /// Renames a file or folder within `folder` to the destination.
  void publish(const std::filesystem::path& staged) const;

 private:
  std::filesystem::path destination_;
  std::filesystem::path folder_;
};

}  // namespace troupe::datasets
