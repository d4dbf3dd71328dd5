#include "head/actor_archive.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sqlite3.h>

#include <msgpack.hpp>

#include "system/disk_reserve.hpp"
#include "system/posix.hpp"

namespace troupe::detail {

/// The `record` column, as a msgpack map. It is a stored format: fields may be added, and none may change.
struct StoredActor {
  using File = std::tuple<std::string, std::string, std::uint64_t, bool>;  ///< Path, hash, size, runs.

  std::string type;
  std::uint64_t type_hash = 0;
  std::vector<std::vector<char>> constructor_arguments;
  double cpus = 0;
  double gpus = 0;
  std::uint64_t memory = 0;
  std::map<std::string, double> resources;
  Labels labels;
  bool on_head = false;
  bool spread = false;
  int restarts = 0;
  int concurrency = 1;
  bool shared_worker = false;
  Settings settings;
  std::vector<std::string> command;
  std::vector<std::string> environment;
  std::vector<std::string> prefix;
  std::string folder;
  std::string start_in;
  std::vector<File> files;
  std::uint64_t memory_limit = 0;

  MSGPACK_DEFINE_MAP(type, type_hash, constructor_arguments, cpus, gpus, memory, resources, labels, on_head,
                     spread, restarts, concurrency, shared_worker, settings, command, environment, prefix,
                     folder, start_in, files, memory_limit)
};

namespace {

constexpr int schema_version = 1;

StoredActor to_stored(const ArchivedActor& actor) {
  const ActorSpec& spec = actor.spec;
  const Program& program = actor.program;
  const Resources need = spec.demand.need.to_resources();
  StoredActor stored{spec.type,
                     spec.constructor.name_hash,
                     {},
                     need.cpus,
                     need.gpus,
                     need.memory,
                     need.custom,
                     spec.demand.labels,
                     spec.demand.node.has_value(),
                     spec.demand.spread,
                     spec.restarts,
                     spec.concurrency,
                     spec.shared_worker,
                     actor.settings,
                     program.arguments,
                     program.environment,
                     program.prefix,
                     program.folder,
                     program.bundle.start_in};
  for (const std::string& argument : actor.arguments)
    stored.constructor_arguments.emplace_back(argument.begin(), argument.end());
  for (const BundleFile& file : program.bundle.files)
    stored.files.emplace_back(file.path, file.hash, file.size, file.runs);
  stored.memory_limit = actor.memory_limit;
  return stored;
}

ArchivedActor from_stored(const StoredActor& stored) {
  ArchivedActor actor;
  ActorSpec& spec = actor.spec;
  spec.type = stored.type;
  spec.constructor.name_hash = stored.type_hash;
  spec.detached = true;
  spec.demand.need = Amounts::from({stored.cpus, stored.gpus, stored.memory, stored.resources});
  spec.demand.labels = stored.labels;
  if (stored.on_head) spec.demand.node = head_node;
  spec.demand.spread = stored.spread;
  spec.demand.wait_for_nodes = true;  // They are still joining again.
  spec.demand.own_worker = true;
  spec.restarts = stored.restarts;
  spec.concurrency = stored.concurrency;
  spec.shared_worker = stored.shared_worker;
  actor.settings = stored.settings;
  actor.memory_limit = stored.memory_limit;
  actor.program = {
      "", stored.command, stored.environment, stored.folder, stored.prefix, {{}, stored.start_in}};
  for (const auto& argument : stored.constructor_arguments)
    actor.arguments.emplace_back(argument.begin(), argument.end());
  for (const auto& [path, hash, size, runs] : stored.files)
    actor.program.bundle.files.push_back({path, hash, size, runs});
  return actor;
}

class SqliteArchive final : public ActorArchive {
 public:
  explicit SqliteArchive(std::string path) : path_{std::move(path)}, reserve_{path_ + ".reserve"} {
    const std::string action = "cannot open " + path_;
    Fd::checked(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600), action);  // It holds environments.
    sqlite3* opened = nullptr;
    const int status = sqlite3_open(path_.c_str(), &opened);
    database_.reset(opened);
    check(status);
    const int version = std::stoi(run("PRAGMA user_version").at(0).at(0));
    if (version > schema_version) {
      throw InvalidData{fmt::format("{} has schema version {}, and this release reads up to {}", path_,
                                    version, schema_version)};
    }
    if (version == schema_version) return;
    run("BEGIN");
    run("CREATE TABLE actors (name_space BLOB, name BLOB, record BLOB NOT NULL, PRIMARY KEY (name_space, "
        "name))");
    run(fmt::format("PRAGMA user_version = {}", schema_version));
    run("COMMIT");
  }

  void save(const ArchivedActor& actor) override {
    msgpack::sbuffer record;
    msgpack::pack(record, to_stored(actor));
    reserve_.write([&] {
      run("INSERT OR REPLACE INTO actors VALUES (?, ?, ?)",
          {actor.spec.name_space, actor.spec.name, {record.data(), record.size()}});
    });
  }

  void erase(const std::string& name_space, const std::string& name) override {
    reserve_.write([&] { run("DELETE FROM actors WHERE name_space = ? AND name = ?", {name_space, name}); });
  }

  std::vector<ArchivedActor> load() override {
    std::vector<ArchivedActor> actors;
    for (const std::vector<std::string>& row : run("SELECT name_space, name, record FROM actors")) {
      try {
        msgpack::zone zone;
        actors.push_back(from_stored(msgpack::unpack(zone, row[2].data(), row[2].size()).as<StoredActor>()));
      } catch (const std::exception& error) {
        throw InvalidData{
            fmt::format("{} has a damaged record of the actor '{}': {}", path_, row[1], error.what())};
      }
      actors.back().spec.name_space = row[0];
      actors.back().spec.name = row[1];
    }
    return actors;
  }

 private:
  void check(int status) const {
    if (status == SQLITE_OK || status == SQLITE_DONE) return;
    const ErrorCode code = status == SQLITE_FULL ? ErrorCode::DiskFull : ErrorCode::InvalidData;
    Error{code, fmt::format("cannot use {}: {}", path_, sqlite3_errmsg(database_.get()))}.raise();
  }

  std::vector<std::vector<std::string>> run(const std::string& sql,
                                            const std::vector<std::string>& values = {}) {
    sqlite3_stmt* prepared = nullptr;
    check(sqlite3_prepare_v2(database_.get(), sql.c_str(), -1, &prepared, nullptr));
    const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement{prepared, &sqlite3_finalize};
    int index = 0;
    for (const std::string& value : values)
      check(sqlite3_bind_blob64(prepared, ++index, value.data(), value.size(), nullptr));
    std::vector<std::vector<std::string>> rows;
    int status = sqlite3_step(prepared);
    for (; status == SQLITE_ROW; status = sqlite3_step(prepared)) {
      std::vector<std::string>& row = rows.emplace_back();
      for (int column = 0; column < sqlite3_column_count(prepared); ++column) {
        const auto* bytes = static_cast<const char*>(sqlite3_column_blob(prepared, column));
        row.emplace_back(bytes, bytes + sqlite3_column_bytes(prepared, column));
      }
    }
    check(status);
    return rows;
  }

  std::string path_;
  DiskReserve reserve_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> database_{nullptr, &sqlite3_close};
};

}  // namespace

std::unique_ptr<ActorArchive> open_actor_archive(const std::string& path) {
  return std::make_unique<SqliteArchive>(path);
}

}  // namespace troupe::detail
