#include "services/state_database.hpp"

#include <troupe/actors/cluster_state.hpp>

#include <fmt/core.h>
#include <sqlite3.h>
#include <sys/stat.h>

#include <filesystem>

namespace troupe::detail {
namespace {

constexpr std::int64_t state_format_version = 1;
constexpr std::int64_t state_application_id = 0x54727053;  ///< "TrpS"
constexpr std::size_t state_page_bytes = std::size_t{1} << 20U;
/// The last cluster's node may still be ending.
constexpr std::chrono::seconds state_lock_timeout{3};
constexpr const char* checkpoint_as_usual = "PRAGMA wal_autocheckpoint = 1000";

sqlite3_file& main_file_of(const SqliteFile& file) {
  sqlite3_file* main = nullptr;
  file.check(
      sqlite3_file_control(file.handle(), "main", SQLITE_FCNTL_FILE_POINTER, static_cast<void*>(&main)));
  return *main;
}

}  // namespace

StateDatabase::Prepared::Prepared(const SqliteFile& file) {
  file.set_busy_timeout(state_lock_timeout);
  // With an exclusive lock the log needs no shared file, so the state can be read on a full disk.
  file.execute("PRAGMA locking_mode = EXCLUSIVE");
  const bool is_new = file.query_number("SELECT count(*) FROM sqlite_schema") == 0;
  if (!is_new && file.query_number("PRAGMA application_id") != state_application_id)
    throw InvalidData{file.path() + " does not hold Troupe's durable state"};
  const std::int64_t version = file.checked_version(state_format_version);
  file.execute(
      "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -65536;"
      "PRAGMA journal_size_limit = 67108864");
  if (version == state_format_version) return;
  file.execute(fmt::format(
      "BEGIN;"
      "CREATE TABLE members (id INTEGER PRIMARY KEY, name_space BLOB NOT NULL, name BLOB NOT NULL,"
      " member BLOB NOT NULL, type BLOB NOT NULL, schema BLOB NOT NULL, UNIQUE (name_space, name, member));"
      "CREATE TABLE entries (member INTEGER NOT NULL, key BLOB NOT NULL, value BLOB NOT NULL, UNIQUE "
      "(member, key));"
      "PRAGMA application_id = {}; PRAGMA user_version = {}; COMMIT",
      state_application_id, state_format_version));
}

StateDatabase::StateDatabase(std::string path) : file_{std::move(path)} {}

std::optional<std::string> StateDatabase::type_of(const ActorName& actor) const {
  const SqliteStatement statement{file_, "SELECT type FROM members WHERE name_space = ? AND name = ?"};
  SqliteStatement::Rows rows = statement.query(actor.name_space, actor.name);
  return rows.step() ? std::optional<std::string>{rows.bytes(0)} : std::nullopt;
}

std::map<std::string, std::string> StateDatabase::schemas_of(const ActorName& actor) const {
  const SqliteStatement statement{file_,
                                  "SELECT member, schema FROM members WHERE name_space = ? AND name = ?"};
  std::map<std::string, std::string> schemas;
  for (SqliteStatement::Rows rows = statement.query(actor.name_space, actor.name); rows.step();)
    schemas.emplace(rows.bytes(0), rows.bytes(1));
  return schemas;
}

std::optional<std::int64_t> StateDatabase::id_of(const ActorName& actor, const std::string& member) const {
  SqliteStatement::Rows rows = find_member_.query(actor.name_space, actor.name, member);
  return rows.step() ? std::optional{rows.number(0)} : std::nullopt;
}

StateEntries StateDatabase::read(const ActorName& actor, const std::string& member,
                                 const std::string& after) const {
  const SqliteStatement statement{file_,
                                  "SELECT key, value FROM entries WHERE member = ? AND key > ? ORDER BY key"};
  SqliteStatement::Rows rows = statement.query(id_of(actor, member).value_or(0), after);
  StateEntries entries;
  for (std::size_t bytes = 0; bytes < state_page_bytes && rows.step();) {
    entries.emplace_hint(entries.end(), rows.bytes(0), rows.bytes(1));
    bytes += rows.bytes(0).size() + rows.bytes(1).size() + sizeof(StateEntries::value_type);
  }
  return entries;
}

std::vector<StoredState> StateDatabase::list(const ActorName& from) const {
  const SqliteStatement statement{
      file_,
      "SELECT name_space, name, type FROM members WHERE (name_space, name) >= (?, ?) "
      "GROUP BY name_space, name ORDER BY name_space, name"};
  std::vector<StoredState> states;
  for (SqliteStatement::Rows rows = statement.query(from.name_space, from.name);
       states.size() < longest_listing && rows.step();)
    states.push_back({{std::string{rows.bytes(0)}, std::string{rows.bytes(1)}}, std::string{rows.bytes(2)}});
  return states;
}

void StateDatabase::check_integrity() const {
  const SqliteStatement statement{file_, "PRAGMA integrity_check(1)"};
  SqliteStatement::Rows rows = statement.query();
  if (rows.step() && rows.bytes(0) != "ok") throw InvalidData{"it is damaged: " + std::string{rows.bytes(0)}};
}

template <class Change>
void StateDatabase::transact(Change change) {
  begin_.run();
  try {
    change();
    commit_.run();
  } catch (const Error&) {
    file_.roll_back();
    throw;
  }
}

void StateDatabase::commit(std::span<const StateWrite> writes) {
  transact([&] {
    for (const StateWrite& each : writes) {
      for (const auto& [member, changes] : each.members) write(each, member, changes);
    }
  });
}

void StateDatabase::write(const StateWrite& write, const std::string& member, const MemberChanges& changes) {
  if (changes.schema) {
    SqliteStatement{file_,
                    "INSERT INTO members VALUES (NULL, ?, ?, ?, ?, ?) "
                    "ON CONFLICT (name_space, name, member) DO UPDATE SET schema = excluded.schema"}
        .run(write.actor.name_space, write.actor.name, member, write.type, *changes.schema);
  }
  const std::optional<std::int64_t> id = id_of(write.actor, member);
  if (!id && changes.discarded) return;
  if (!id) throw InvalidData{file_.path() + " has lost the member '" + member + "'"};
  if (changes.cleared || changes.discarded) clear_member_.run(*id);
  if (changes.discarded) SqliteStatement{file_, "DELETE FROM members WHERE id = ?"}.run(*id);
  for (const auto& [key, value] : changes.entries) {
    if (value) {
      put_entry_.run(*id, key, *value);
    } else {
      erase_entry_.run(*id, key);
    }
  }
}

void StateDatabase::erase(const ActorName& actor) {
  std::map<std::string, MemberChanges> members;
  for (const auto& [member, schema] : schemas_of(actor)) members[member].discarded = true;
  const std::string any_type;
  const StateWrite write{actor, any_type, members};
  commit({&write, 1});
}

std::uint64_t StateDatabase::freeze() {
  file_.check(sqlite3_wal_checkpoint_v2(file_.handle(), nullptr, SQLITE_CHECKPOINT_FULL, nullptr, nullptr));
  sqlite3_file& main = main_file_of(file_);
  sqlite3_int64 size = 0;
  file_.check(main.pMethods->xFileSize(&main, &size));
  file_.execute("PRAGMA wal_autocheckpoint = 0");
  return static_cast<std::uint64_t>(size);
}

/// Closing a descriptor of its own would drop SQLite's lock on the file, so it reads through SQLite's.
std::string StateDatabase::read_frozen(std::uint64_t offset, std::size_t count) const {
  sqlite3_file& main = main_file_of(file_);
  std::string bytes(count, '\0');
  file_.check(
      main.pMethods->xRead(&main, bytes.data(), static_cast<int>(count), static_cast<sqlite3_int64>(offset)));
  return bytes;
}

void StateDatabase::thaw() { file_.execute(checkpoint_as_usual); }

std::unique_ptr<StateDatabase> open_state_in(const std::string& folder) {
  if (folder.empty()) {
    throw InvalidArgument{
        "this embedded cluster has nowhere to store durable state: start it with a `state_folder`"};
  }
  std::error_code reported_below;
  std::filesystem::create_directories(std::filesystem::path{folder}.parent_path(), reported_below);
  if (mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) throw_errno("cannot make " + folder);
  return std::make_unique<StateDatabase>(folder + "/state.db");
}

}  // namespace troupe::detail
