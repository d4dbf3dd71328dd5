#include "head/actor_archive.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <troupe/runtime/detail/adaptors.hpp>

#include "system/disk_reserve.hpp"
#include "system/posix.hpp"
#include "system/sqlite.hpp"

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
  std::string build;
  bool durable = false;
  std::optional<std::int64_t> snapshot_every_ns;

  MSGPACK_DEFINE_MAP(type, type_hash, constructor_arguments, cpus, gpus, memory, resources, labels, on_head,
                     spread, restarts, concurrency, shared_worker, settings, command, environment, prefix,
                     folder, start_in, files, memory_limit, build, durable, snapshot_every_ns)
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
  stored.build = actor.extras.build;
  stored.durable = actor.extras.durable;
  if (actor.extras.snapshot_every) stored.snapshot_every_ns = actor.extras.snapshot_every->count();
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
  actor.extras = {.build = stored.build, .durable = stored.durable};
  if (stored.snapshot_every_ns) actor.extras.snapshot_every = Duration{*stored.snapshot_every_ns};
  actor.program = {
      "", stored.command, stored.environment, stored.folder, stored.prefix, {{}, stored.start_in}};
  for (const auto& argument : stored.constructor_arguments)
    actor.arguments.emplace_back(argument.begin(), argument.end());
  for (const auto& [path, hash, size, runs] : stored.files)
    actor.program.bundle.files.push_back({path, hash, size, runs});
  return actor;
}

/// It holds environments, so only its user may read it.
std::string made_private(std::string path) {
  Fd::checked(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600), "cannot open " + path);
  return path;
}

class SqliteArchive final : public ActorArchive {
 public:
  explicit SqliteArchive(const std::string& path) : reserve_{path + ".reserve"}, file_{made_private(path)} {
    if (file_.checked_version(schema_version) == schema_version) return;
    file_.execute(
        fmt::format("BEGIN; CREATE TABLE actors (name_space BLOB, name BLOB, record BLOB NOT NULL, PRIMARY "
                    "KEY (name_space, name));"
                    "PRAGMA user_version = {}; COMMIT",
                    schema_version));
  }

  void save(const ArchivedActor& actor) override {
    msgpack::sbuffer record;
    msgpack::pack(record, to_stored(actor));
    reserve_.write([&] {
      SqliteStatement{file_, "INSERT OR REPLACE INTO actors VALUES (?, ?, ?)"}.run(
          actor.spec.name_space, actor.spec.name, std::string_view{record.data(), record.size()});
    });
  }

  void erase(const std::string& name_space, const std::string& name) override {
    reserve_.write([&] {
      SqliteStatement{file_, "DELETE FROM actors WHERE name_space = ? AND name = ?"}.run(name_space, name);
    });
  }

  std::vector<ArchivedActor> load() override {
    std::vector<ArchivedActor> actors;
    const SqliteStatement statement{file_, "SELECT name_space, name, record FROM actors"};
    for (SqliteStatement::Rows rows = statement.query(); rows.step();) {
      const std::string_view record = rows.bytes(2);
      try {
        msgpack::zone zone;
        actors.push_back(from_stored(msgpack::unpack(zone, record.data(), record.size()).as<StoredActor>()));
      } catch (const std::exception& error) {
        throw InvalidData{fmt::format("{} has a damaged record of the actor '{}': {}", file_.path(),
                                      rows.bytes(1), error.what())};
      }
      actors.back().spec.name_space = rows.bytes(0);
      actors.back().spec.name = rows.bytes(1);
    }
    return actors;
  }

 private:
  DiskReserve reserve_;
  SqliteFile file_;
};

}  // namespace

std::unique_ptr<ActorArchive> open_actor_archive(const std::string& path) {
  return std::make_unique<SqliteArchive>(path);
}

}  // namespace troupe::detail
