#pragma once

#include "formats/part.hpp"

#include <deque>
#include <optional>
#include <string>
#include <vector>

namespace troupe::datasets {

/// The files that `paths` stand for, absolute and sorted. Throws if they cannot be read with `options`.
[[nodiscard]] std::vector<std::string> find_input(const std::vector<std::string>& paths,
                                                  const ReadOptions& options);

/// What the files' columns are at least, as far as Parquet footers and the first rows show.
[[nodiscard]] Schema first_schema(const std::vector<std::string>& files, const ReadOptions& options);

/// Reads a part in any format. No batch is narrower than the floor, or than the one before it.
void read_part(const Reading& reading);

/// Divides files into parts, in order, opening each only when its turn comes.
class PartLister {
 public:
  PartLister(const std::vector<std::string>& files, ReadOptions options)
      : files_{files.begin(), files.end()}, options_{std::move(options)} {}

  std::optional<Part> next();

 private:
  std::deque<std::string> files_;
  ReadOptions options_;
  std::deque<Part> listed_;
  std::optional<Part> rest_;  ///< Of a file that is being cut.
};

}  // namespace troupe::datasets
