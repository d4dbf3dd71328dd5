#include "job_table.hpp"

#include <troupe/runtime/error.hpp>

#include <fmt/core.h>
#include <sqlite3.h>

#include <algorithm>

namespace troupe::cli {
namespace {

/// Also the version of the folders `jobs` and `packages` beside the file.
constexpr std::int64_t job_schema_version = 1;
constexpr const char* job_schema = R"(
  BEGIN;
  CREATE TABLE jobs (
    number       INTEGER PRIMARY KEY AUTOINCREMENT,
    request      TEXT NOT NULL,  -- As POST /api/jobs/ takes it.
    status       TEXT NOT NULL,
    message      TEXT NOT NULL,
    submitted_ms INTEGER NOT NULL,
    ended_ms     INTEGER,
    node         INTEGER,
    exit_code    INTEGER);
  PRAGMA user_version = 1;
  COMMIT;)";
/// A release without these columns ignores them, so the version stays.
constexpr const char* job_restart_columns = R"(
  BEGIN;
  ALTER TABLE jobs ADD COLUMN submit_key TEXT NOT NULL DEFAULT '';
  ALTER TABLE jobs ADD COLUMN stop_wanted INTEGER NOT NULL DEFAULT 0;
  COMMIT;)";

constexpr const char* job_retry_column =
    "ALTER TABLE jobs ADD COLUMN retries_used INTEGER NOT NULL DEFAULT 0";

void check_sqlite(sqlite3* database, int status) {
  if (status == SQLITE_OK || status == SQLITE_ROW || status == SQLITE_DONE) return;
  const char* file = sqlite3_db_filename(database, "main");
  Error{status == SQLITE_FULL ? ErrorCode::DiskFull : ErrorCode::Io,
        fmt::format("cannot use {}: {}", file != nullptr ? file : "the job table", sqlite3_errmsg(database))}
      .raise();
}

class Query {
 public:
  template <class... Values>
  Query(sqlite3* database, const char* sql, const Values&... values) : database_{database} {
    sqlite3_stmt* statement = nullptr;
    check_sqlite(database, sqlite3_prepare_v2(database, sql, -1, &statement, nullptr));
    statement_.reset(statement);
    [[maybe_unused]] int index = 0;
    (check_sqlite(database, bind(++index, values)), ...);
  }

  /// Runs it up to its next row. False at its end.
  bool step() {
    const int status = sqlite3_step(statement_.get());
    check_sqlite(database_, status);
    return status == SQLITE_ROW;
  }

  [[nodiscard]] std::optional<std::int64_t> number(int column) const {
    if (sqlite3_column_type(statement_.get(), column) == SQLITE_NULL) return std::nullopt;
    return sqlite3_column_int64(statement_.get(), column);
  }
  [[nodiscard]] std::string text(int column) const {
    return reinterpret_cast<const char*>(sqlite3_column_text(statement_.get(), column));
  }

 private:
  int bind(int index, std::string_view text) {
    return sqlite3_bind_text64(statement_.get(), index, text.data(), text.size(), SQLITE_TRANSIENT,
                               SQLITE_UTF8);
  }
  int bind(int index, std::optional<std::int64_t> number) {
    return number ? sqlite3_bind_int64(statement_.get(), index, *number) : SQLITE_OK;
  }

  sqlite3* database_;
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement_{nullptr, sqlite3_finalize};
};

std::int64_t schema_version_of(sqlite3* database) {
  Query version{database, "PRAGMA user_version"};
  version.step();
  return version.number(0).value_or(0);
}

JobStatus status_named(const std::string& name) {
  const auto* found = std::ranges::find(job_status_names, name);
  if (found == job_status_names.end()) throw InvalidData{"the job table has the unknown status " + name};
  return static_cast<JobStatus>(found - job_status_names.begin());
}

}  // namespace

JobTable::JobTable(const Path& file)
    : database_{nullptr, sqlite3_close}, reserve_{file.string() + ".reserve"} {
  sqlite3* database = nullptr;
  const int status = sqlite3_open(file.c_str(), &database);
  database_.reset(database);
  check_sqlite(database, status);
  sqlite3_busy_timeout(database, 5000);

  const std::int64_t version = schema_version_of(database);
  if (version > job_schema_version) {
    throw Unsupported{fmt::format("{} has schema version {}, from a newer Troupe; this one reads version {}",
                                  file.string(), version, job_schema_version)};
  }
  const auto run = [&](const char* sql) {
    check_sqlite(database, sqlite3_exec(database, sql, nullptr, nullptr, nullptr));
  };
  run("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL");
  if (version == 0) run(job_schema);
  const auto add_if_missing = [&](std::string_view column, const char* sql) {
    if (Query{database, "SELECT 1 FROM pragma_table_info('jobs') WHERE name = ?", column}.step()) return;
    reserve_.write([&] {
      if (sqlite3_get_autocommit(database) == 0) run("ROLLBACK");  // Of a first try, on a full disk.
      run(sql);
    });
  };
  add_if_missing("submit_key", job_restart_columns);
  add_if_missing("retries_used", job_retry_column);
}

std::vector<Job> JobTable::load() const {
  std::vector<Job> jobs;
  Query row{database_.get(),
            "SELECT number, request, status, message, submitted_ms, ended_ms, node, exit_code, submit_key, "
            "stop_wanted, retries_used FROM jobs ORDER BY number"};
  while (row.step()) {
    jobs.push_back({row.number(0).value(),
                    parse_job_request(row.text(1)),
                    {status_named(row.text(2)), row.text(3), row.number(4).value(), row.number(5),
                     row.number(6), row.number(7), row.number(10).value()},
                    row.text(8),
                    row.number(9) == 1});
  }
  return jobs;
}

std::int64_t JobTable::insert(const Job& job) {
  Query{database_.get(),
        "INSERT INTO jobs (request, status, message, submitted_ms, submit_key) VALUES (?, ?, ?, ?, ?)",
        to_json_text(job.request),
        name_of(job.state.status),
        job.state.message,
        job.state.submitted_ms,
        job.submit_key}
      .step();
  return sqlite3_last_insert_rowid(database_.get());
}

void JobTable::update(std::int64_t number, const JobState& state) {
  reserve_.write([&] {
    Query{database_.get(),
          "UPDATE jobs SET status = ?, message = ?, ended_ms = ?, node = ?, exit_code = ?, retries_used = ? "
          "WHERE number = ?",
          name_of(state.status),
          state.message,
          state.ended_ms,
          state.node,
          state.exit_code,
          state.retries_used,
          number}
        .step();
  });
}

void JobTable::want_stop(std::int64_t number) {
  reserve_.write(
      [&] { Query{database_.get(), "UPDATE jobs SET stop_wanted = 1 WHERE number = ?", number}.step(); });
}

void JobTable::erase(std::int64_t number) {
  reserve_.write([&] { Query{database_.get(), "DELETE FROM jobs WHERE number = ?", number}.step(); });
}

}  // namespace troupe::cli
