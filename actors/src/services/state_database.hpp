#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "protocol/state_messages.hpp"
#include "system/sqlite.hpp"

namespace troupe::detail {

struct StateWrite {
  const ActorName& actor;
  const std::string& type;
  const std::map<std::string, MemberChanges>& members;
};

/// The file of durable state. No other process can open it meanwhile. docs/durable.md gives its format.
class StateDatabase {
 public:
  /// Opens or makes it. Throws InvalidData if it is another kind of file, or from a later release.
  explicit StateDatabase(std::string path);
  virtual ~StateDatabase() = default;

  /// Nothing if no state is stored under that name.
  [[nodiscard]] std::optional<std::string> type_of(const ActorName& actor) const;
  [[nodiscard]] std::map<std::string, std::string> schemas_of(const ActorName& actor) const;
  /// About 1 MiB of entries, from the first key past `after`.
  [[nodiscard]] StateEntries read(const ActorName& actor, const std::string& member,
                                  const std::string& after) const;
  [[nodiscard]] std::vector<StoredState> list(const ActorName& from) const;
  /// Reads the whole file. Throws InvalidData if it is damaged.
  void check_integrity() const;

  /// These two return once the change is on disk. If they throw, nothing has changed.
  virtual void commit(std::span<const StateWrite> writes);
  void erase(const ActorName& actor);

  /// Until `thaw`, the main file is a whole copy of the state as it is now, and commits go to the log beside
  /// it. Returns its size.
  std::uint64_t freeze();
  [[nodiscard]] std::string read_frozen(std::uint64_t offset, std::size_t count) const;
  void thaw();

 private:
  /// Prepares the file, which the statements need.
  struct Prepared {
    explicit Prepared(const SqliteFile& file);
  };

  [[nodiscard]] std::optional<std::int64_t> id_of(const ActorName& actor, const std::string& member) const;
  void write(const StateWrite& write, const std::string& member, const MemberChanges& changes);
  template <class Change>
  void transact(Change change);

  SqliteFile file_;
  Prepared prepared_{file_};
  SqliteStatement begin_{file_, "BEGIN"};
  SqliteStatement commit_{file_, "COMMIT"};
  SqliteStatement find_member_{file_,
                               "SELECT id FROM members WHERE name_space = ? AND name = ? AND member = ?"};
  SqliteStatement put_entry_{file_,
                             "INSERT INTO entries VALUES (?, ?, ?) "
                             "ON CONFLICT (member, key) DO UPDATE SET value = excluded.value"};
  SqliteStatement erase_entry_{file_, "DELETE FROM entries WHERE member = ? AND key = ?"};
  SqliteStatement clear_member_{file_, "DELETE FROM entries WHERE member = ?"};
};

/// Opens state.db in `folder`, and makes both if they are missing.
std::unique_ptr<StateDatabase> open_state_in(const std::string& folder);

}  // namespace troupe::detail
