#include "system/sqlite.hpp"

#include <troupe/runtime/error.hpp>

#include <fmt/core.h>
#include <sqlite3.h>

#include <cerrno>

namespace troupe::detail {
namespace {

ErrorCode code_of_sqlite(int status, int system_error) {
  const int kind = status & 0xff;
  const bool is_system_error = kind == SQLITE_IOERR || kind == SQLITE_CANTOPEN;
  if (kind == SQLITE_FULL || (is_system_error && (system_error == ENOSPC || system_error == EDQUOT)))
    return ErrorCode::DiskFull;
  if (kind == SQLITE_BUSY) return ErrorCode::AlreadyExists;
  return is_system_error || kind == SQLITE_READONLY ? ErrorCode::Io : ErrorCode::InvalidData;
}

}  // namespace

SqliteFile::SqliteFile(std::string path) : path_{std::move(path)}, handle_{nullptr, &sqlite3_close} {
  sqlite3* opened = nullptr;
  const int status = sqlite3_open(path_.c_str(), &opened);
  handle_.reset(opened);
  check(status);
}

void SqliteFile::execute(const std::string& sql) const {
  check(sqlite3_exec(handle(), sql.c_str(), nullptr, nullptr, nullptr));
}

void SqliteFile::set_busy_timeout(std::chrono::milliseconds timeout) const {
  check(sqlite3_busy_timeout(handle(), static_cast<int>(timeout.count())));
}

void SqliteFile::roll_back() const noexcept {
  if (sqlite3_get_autocommit(handle()) == 0) sqlite3_exec(handle(), "ROLLBACK", nullptr, nullptr, nullptr);
}

std::int64_t SqliteFile::query_number(const char* sql) const {
  const SqliteStatement statement{*this, sql};
  SqliteStatement::Rows rows = statement.query();
  rows.step();
  return rows.number(0);
}

std::int64_t SqliteFile::last_insert_rowid() const { return sqlite3_last_insert_rowid(handle()); }

std::int64_t SqliteFile::checked_version(std::int64_t latest) const {
  const std::int64_t found = version();
  if (found <= latest) return found;
  throw InvalidData{
      fmt::format("{} has schema version {}, and this release reads up to {}", path_, found, latest)};
}

void SqliteFile::check(int status) const {
  if (status == SQLITE_OK || status == SQLITE_DONE || status == SQLITE_ROW) return;
  const ErrorCode code = code_of_sqlite(status, sqlite3_system_errno(handle()));
  // The connection's own message has more detail, but not every call sets it.
  const char* why = sqlite3_errcode(handle()) == status ? sqlite3_errmsg(handle()) : sqlite3_errstr(status);
  if (code == ErrorCode::AlreadyExists) why = "another cluster or program has it open";
  Error{code, fmt::format("cannot use {}: {}", path_, why)}.raise();
}

SqliteStatement::SqliteStatement(const SqliteFile& file, const char* sql)
    : file_{file}, handle_{nullptr, &sqlite3_finalize} {
  sqlite3_stmt* prepared = nullptr;
  file_.check(sqlite3_prepare_v2(file_.handle(), sql, -1, &prepared, nullptr));
  handle_.reset(prepared);
}

void SqliteStatement::bind(int index, std::string_view bytes) const {
  // A null pointer would bind NULL.
  file_.check(
      sqlite3_bind_blob64(handle_.get(), index, bytes.empty() ? "" : bytes.data(), bytes.size(), nullptr));
}

void SqliteStatement::bind(int index, std::int64_t number) const {
  file_.check(sqlite3_bind_int64(handle_.get(), index, number));
}

void SqliteStatement::bind(int index, SqlText value) const {
  const char* text = value.text.empty() ? "" : value.text.data();
  file_.check(sqlite3_bind_text64(handle_.get(), index, text, value.text.size(), nullptr, SQLITE_UTF8));
}

void SqliteStatement::bind(int index, std::optional<std::int64_t> number) const {
  if (number) {
    bind(index, *number);
  } else {
    file_.check(sqlite3_bind_null(handle_.get(), index));
  }
}

SqliteStatement::Rows::~Rows() { sqlite3_reset(statement_.handle_.get()); }

bool SqliteStatement::Rows::step() {
  const int status = sqlite3_step(statement_.handle_.get());
  statement_.file_.check(status);
  return status == SQLITE_ROW;
}

std::string_view SqliteStatement::Rows::bytes(int column) const {
  const auto* start = static_cast<const char*>(sqlite3_column_blob(statement_.handle_.get(), column));
  return {start, static_cast<std::size_t>(sqlite3_column_bytes(statement_.handle_.get(), column))};
}

std::int64_t SqliteStatement::Rows::number(int column) const {
  return sqlite3_column_int64(statement_.handle_.get(), column);
}

std::optional<std::int64_t> SqliteStatement::Rows::number_or_null(int column) const {
  if (sqlite3_column_type(statement_.handle_.get(), column) == SQLITE_NULL) return std::nullopt;
  return number(column);
}

}  // namespace troupe::detail
