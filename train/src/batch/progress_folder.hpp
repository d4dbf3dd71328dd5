#pragma once

#include <troupe/train/completion.hpp>

#include "files/json.hpp"
#include "files/output_file.hpp"
#include "trainer/run_folder.hpp"

#include <map>

namespace troupe::train {

/// What has been generated for one row.
struct RowProgress {
  std::vector<std::int32_t> tokens;
  std::string text;
  bool finished = false;

  void append(const RowProgress& later);
};

/// The unfinished work of `complete_file`. The input is cut into parts of consecutive rows.
///
/// - `run.json` has the format's version, and what a resumed run must have in common with this one.
/// - `part-N.jsonl` is an unfinished part's journal. Each line adds to one row.
/// - `part-N.parquet` is a finished part: its rows, with their completions.
class ProgressFolder {
 public:
  /// Keeps other runs out. Throws AlreadyExists if it holds work and `resume` is off, and InvalidArgument,
  /// naming the key, if that work was for another `run`.
  ProgressFolder(const std::filesystem::path& path, const Json& run, bool resume);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::filesystem::path finished_part(std::size_t part) const;

  /// By the row's place in its part. It drops a last line that was cut short. Throws InvalidData for other
  /// damage, such as a row that the part does not have.
  [[nodiscard]] std::map<std::size_t, RowProgress> read_journal(std::size_t part,
                                                                std::size_t row_count) const;
  /// Returns once the lines would survive a power cut.
  void add_to_journal(std::size_t part, const std::map<std::size_t, RowProgress>& added) const;
  void remove_journal(std::size_t part) const;

 private:
  [[nodiscard]] std::filesystem::path journal(std::size_t part) const;

  std::filesystem::path path_;
  FolderLock lock_;
};

}  // namespace troupe::train
