#pragma once

// Owners of SQLite's handles. Failures throw DiskFull, AlreadyExists, IoError or InvalidData, naming the
// file.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct sqlite3;
struct sqlite3_stmt;

namespace troupe::detail {

class SqliteFile {
 public:
  /// Opens or makes it.
  explicit SqliteFile(std::string path);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] sqlite3* handle() const { return handle_.get(); }

  /// Runs statements that have no parameters.
  void execute(const std::string& sql) const;
  /// Its `user_version`; 0 if it is new. Throws InvalidData if that is past `latest`.
  [[nodiscard]] std::int64_t version(std::int64_t latest) const;
  void check(int status) const;

 private:
  std::string path_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_;
};

class SqliteStatement {
 public:
  /// One run. Its rows are valid until the next `step`.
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

   private:
    const SqliteStatement& statement_;
  };

  SqliteStatement(const SqliteFile& file, const char* sql);

  /// Texts are bound as blobs, and must outlive the rows.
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
  void bind(int index, std::int64_t number) const;

  const SqliteFile& file_;
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> handle_;
};

}  // namespace troupe::detail
