#pragma once

#include "formats/fragment.hpp"

#include <deque>
#include <optional>
#include <string>
#include <vector>

namespace troupe::datasets {

/// What the files' columns are at least, as far as the files' own schemas and their first rows show.
[[nodiscard]] Schema first_schema(const std::vector<std::string>& files, const ReadOptions& options,
                                  TypeHistory& history);
[[nodiscard]] Schema first_schema(const std::vector<std::string>& files, const ReadOptions& options);

struct StatedColumns {
  Schema own;      ///< As the file has them.
  Schema as_read;  ///< With the columns and the types that the options ask for.
};
/// For each file, without reading rows. Empty unless all are Parquet or Arrow. Of the files that one manifest
/// lists, only the first is opened.
[[nodiscard]] std::vector<StatedColumns> stated_columns(const std::vector<std::string>& files,
                                                        const ReadOptions& options);

/// The columns that a file's folders give its rows, in a batch of one row.
[[nodiscard]] Batch path_row(const std::string& file, const ReadOptions& options);

/// Whether the final columns can be known only by reading every row.
[[nodiscard]] bool may_widen(const std::vector<std::string>& files, const ReadOptions& options);

[[nodiscard]] bool are_all_json(const std::vector<std::string>& files, const ReadOptions& options);
/// With its layout. `only_json` says whether its read has no file of another format.
[[nodiscard]] FileFragment whole_file(const std::string& path, const ReadOptions& options, bool only_json);

/// Gives a file's batch the further columns and the types that the options ask for.
[[nodiscard]] Batch as_asked(const Batch& read, const Reading& reading);

/// Reads a fragment in any format. No batch is narrower than the minimum schema, or than the one before it.
void read_fragment(const Reading& reading);

/// Divides files into fragments, in order, opening each only when its turn comes.
class FragmentLister {
 public:
  FragmentLister(const std::vector<std::string>& files, ReadOptions options);

  std::optional<FileFragment> next();

 private:
  std::deque<std::string> files_;
  ReadOptions options_;
  bool only_json_;
  std::deque<FileFragment> listed_;
  std::optional<FileFragment> rest_;  ///< Of a file that is being cut.
};

}  // namespace troupe::datasets
