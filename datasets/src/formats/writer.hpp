#pragma once

#include <troupe/datasets/batch.hpp>
#include <troupe/datasets/options.hpp>

#include <arrow/io/interfaces.h>

#include <filesystem>
#include <memory>
#include <set>
#include <string>

namespace troupe::datasets {

/// The path that stands for standard output.
inline constexpr std::string_view standard_output = "-";

/// Turns batches of one schema into the bytes of one format.
class Encoder {
 public:
  virtual ~Encoder() = default;
  virtual void write(const Batch& batch) = 0;
  virtual void close() {}

  std::set<std::string> warnings;  ///< Of what the format cannot hold.

 protected:
  void warn_of_bytes(const arrow::Schema& schema);
};

/// What an encoder writes to. `path` is for messages.
struct Destination {
  std::shared_ptr<arrow::io::OutputStream> stream;
  std::string path;
};

[[nodiscard]] std::unique_ptr<Encoder> csv_encoder(Destination destination, const Schema& schema,
                                                   const WriteOptions& options);

/// Writes batches of one schema to one file. In an object store, a file that is not finished never appears.
class FileWriter {
 public:
  FileWriter(std::string path, const Schema& schema, const WriteOptions& options);
  FileWriter(const FileWriter&) = delete;
  FileWriter& operator=(const FileWriter&) = delete;
  ~FileWriter();

  void write(const Batch& batch);
  /// Returns once the file is on disk, with any warnings for the user.
  [[nodiscard]] std::set<std::string> finish();

 private:
  void abandon();

  std::string path_;
  std::shared_ptr<arrow::io::OutputStream> file_;
  std::shared_ptr<arrow::io::OutputStream> packed_;
  std::unique_ptr<Encoder> encoder_;
};

/// The extension of a format that can be written. Throws InvalidArgument for another.
[[nodiscard]] std::string_view written_extension(Format format);

/// Throws InvalidArgument if the name is that of a file in a format that cannot be written, such as a.xlsx.
void refuse_other_formats(const std::filesystem::path& destination);

}  // namespace troupe::datasets
