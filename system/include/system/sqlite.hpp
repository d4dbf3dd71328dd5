#pragma once

// SQLite's handles, with owners. A failure throws an Error that names the file: DiskFull, IoError,
// AlreadyExists if another process has the file locked, or else InvalidData.

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct sqlite3;
struct sqlite3_stmt;

namespace troupe::detail {

class SqliteFile {
 public:
  /// Opens the file, or creates it.
  explicit SqliteFile(std::string path);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] sqlite3* handle() const { return handle_.get(); }

  /// Runs statements that have no parameters.
  void execute(const std::string& sql) const;
  /// Sets how long a statement waits for another process's lock. At first it does not wait.
  void set_busy_timeout(std::chrono::milliseconds timeout) const;
  /// Rolls back the open transaction, if there is one.
  void roll_back() const noexcept;
  /// Runs a query that has no parameters, and returns the first column of its first row.
  [[nodiscard]] std::int64_t query_number(const char* sql) const;
  [[nodiscard]] std::int64_t last_insert_rowid() const;
  /// Returns the file's `user_version`, which is 0 in a new file.
  [[nodiscard]] std::int64_t version() const { return query_number("PRAGMA user_version"); }
  /// The same, but throws InvalidData if the version is above `latest`.
  [[nodiscard]] std::int64_t checked_version(std::int64_t latest) const;
  /// Throws unless `status`, the result of a call on `handle`, means success.
  void check(int status) const;

 private:
  std::string path_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_;
};

/// Marks a parameter as TEXT. A plain string is bound as a BLOB.
struct SqlText {
  std::string_view text;
};

class SqliteStatement {
 public:
  /// A cursor over one run's results. A column's bytes are valid until the next `step`.
  class Rows {
   public:
    explicit Rows(const SqliteStatement& statement) : statement_{statement} {}
    Rows(const Rows&) = delete;
    Rows& operator=(const Rows&) = delete;
    ~Rows();

    /// False after the last row.
    bool step();
    [[nodiscard]] std::string_view bytes(int column) const;
    [[nodiscard]] std::int64_t number(int column) const;
    [[nodiscard]] std::optional<std::int64_t> number_or_null(int column) const;

   private:
    const SqliteStatement& statement_;
  };

  SqliteStatement(const SqliteFile& file, const char* sql);

  /// Strings are not copied, so they must outlive the result. An empty optional is bound as NULL.
  template <class... Values>
  [[nodiscard]] Rows query(const Values&... values) const {
    [[maybe_unused]] int index = 0;
    (bind(++index, values), ...);
    return Rows{*this};
  }
  template <class... Values>
  void run(const Values&... values) const {
    query(values...).step();
  }

 private:
  void bind(int index, std::string_view bytes) const;
  void bind(int index, SqlText value) const;
  void bind(int index, std::int64_t number) const;
  void bind(int index, std::optional<std::int64_t> number) const;

  const SqliteFile& file_;
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> handle_;
};

}  // namespace troupe::detail
