#pragma once

#include "files.hpp"
#include "job.hpp"
#include "system/disk_reserve.hpp"
#include "system/sqlite.hpp"

#include <vector>

namespace troupe::cli {

/// The head's jobs in SQLite. A change is on disk when its call returns. For one thread at a time.
/// On a full disk, `update`, `want_stop` and `erase` use room that was set aside for them, while that lasts.
class JobTable {
 public:
  /// Throws Unsupported for a file with a newer schema, and leaves it as it is.
  explicit JobTable(const Path& file);

  /// Oldest first.
  [[nodiscard]] std::vector<Job> load() const;
  /// Returns the job's number.
  std::int64_t insert(const Job& job);
  void update(std::int64_t number, const JobState& state);
  void want_stop(std::int64_t number);
  void erase(std::int64_t number);

 private:
  /// Runs a statement that changes the table. Throws DiskFull or IoError.
  template <class... Values>
  void write(const char* sql, const Values&... values) const;

  detail::SqliteFile database_;
  detail::DiskReserve reserve_;
};

}  // namespace troupe::cli
