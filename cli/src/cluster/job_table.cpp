#include "job_table.hpp"

#include <troupe/runtime/error.hpp>

#include <fmt/core.h>

#include <algorithm>

namespace troupe::cli {
namespace {

using detail::SqliteStatement;
using detail::SqlText;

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

JobStatus status_named(const std::string& name) {
  const auto* found = std::ranges::find(job_status_names, name);
  if (found == job_status_names.end()) throw InvalidData{"the job table has the unknown status " + name};
  return static_cast<JobStatus>(found - job_status_names.begin());
}

}  // namespace

JobTable::JobTable(const Path& file) : database_{file.string()}, reserve_{file.string() + ".reserve"} {
  database_.set_busy_timeout(std::chrono::seconds{5});
  const std::int64_t version = database_.version();
  if (version > job_schema_version) {
    throw Unsupported{fmt::format("{} has schema version {}, from a newer Troupe; this one reads version {}",
                                  file.string(), version, job_schema_version)};
  }
  database_.execute("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL");
  if (version == 0) database_.execute(job_schema);

  const auto add_if_missing = [&](std::string_view column, const char* sql) {
    const SqliteStatement find_column{database_, "SELECT 1 FROM pragma_table_info('jobs') WHERE name = ?"};
    if (find_column.query(SqlText{column}).step()) return;
    reserve_.write([&] {
      database_.roll_back();  // The first attempt may have failed halfway, on a full disk.
      database_.execute(sql);
    });
  };
  add_if_missing("submit_key", job_restart_columns);
  add_if_missing("retries_used", job_retry_column);
}

std::vector<Job> JobTable::load() const {
  const SqliteStatement select{
      database_,
      "SELECT number, request, status, message, submitted_ms, ended_ms, node, exit_code, submit_key, "
      "stop_wanted, retries_used FROM jobs ORDER BY number"};
  std::vector<Job> jobs;
  for (SqliteStatement::Rows row = select.query(); row.step();) {
    jobs.push_back({.number = row.number(0),
                    .request = parse_job_request(row.bytes(1)),
                    .state = {.status = status_named(std::string{row.bytes(2)}),
                              .message = std::string{row.bytes(3)},
                              .submitted_ms = row.number(4),
                              .ended_ms = row.number_or_null(5),
                              .node = row.number_or_null(6),
                              .exit_code = row.number_or_null(7),
                              .retries_used = row.number(10)},
                    .submit_key = std::string{row.bytes(8)},
                    .stop_wanted = row.number(9) == 1});
  }
  return jobs;
}

template <class... Values>
void JobTable::write(const char* sql, const Values&... values) const {
  try {
    SqliteStatement{database_, sql}.run(values...);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::DiskFull) throw;
    // The HTTP API would answer InvalidData with 400 and AlreadyExists with 409, which blame the client.
    throw IoError{error.what()};
  }
}

std::int64_t JobTable::insert(const Job& job) {
  write("INSERT INTO jobs (request, status, message, submitted_ms, submit_key) VALUES (?, ?, ?, ?, ?)",
        SqlText{to_json_text(job.request)}, SqlText{name_of(job.state.status)}, SqlText{job.state.message},
        job.state.submitted_ms, SqlText{job.submit_key});
  return database_.last_insert_rowid();
}

void JobTable::update(std::int64_t number, const JobState& state) {
  reserve_.write([&] {
    write(
        "UPDATE jobs SET status = ?, message = ?, ended_ms = ?, node = ?, exit_code = ?, retries_used = ? "
        "WHERE number = ?",
        SqlText{name_of(state.status)}, SqlText{state.message}, state.ended_ms, state.node, state.exit_code,
        state.retries_used, number);
  });
}

void JobTable::want_stop(std::int64_t number) {
  reserve_.write([&] { write("UPDATE jobs SET stop_wanted = 1 WHERE number = ?", number); });
}

void JobTable::erase(std::int64_t number) {
  reserve_.write([&] { write("DELETE FROM jobs WHERE number = ?", number); });
}

}  // namespace troupe::cli
