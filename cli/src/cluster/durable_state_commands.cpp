// `troupe state`.

#include <troupe/actors/cluster.hpp>
#include <troupe/runtime/durable_state.hpp>

#include <fmt/core.h>

#include <array>

#include "actor_flags.hpp"
#include "commands.hpp"
#include "head_client.hpp"
#include "home.hpp"
#include "json.hpp"
#include "text.hpp"

namespace troupe::cli {
namespace {

int state_list(Arguments arguments) {
  bool json = false;
  Options parser{"state list",
                 "Lists the stored state of durable actors.\n\nExample:\n  troupe state list --json\n"};
  const HeadFlags head{parser};
  parser.flag("--json", json, "Print a JSON list");
  if (!parser.parse(arguments)) return 0;
  const Json states = Json::parse(head.connect().get("/api/state"));
  std::vector<std::vector<std::string>> rows{{"NAME", "NAMESPACE", "TYPE", "IN USE"}};
  for (const Json& state : states)
    rows.push_back({state.at("name"), state.at("namespace"), state.at("type"),
                    state.at("in_use").get<bool>() ? "yes" : "no"});
  fmt::print("{}", json ? json_text(states, 2) + "\n" : table_text(rows));
  return 0;
}

int state_erase(Arguments arguments) {
  OneActor call{"state erase",
                "Deletes the stored state of a durable actor that has ended.\n\nExample:\n  troupe state "
                "erase account\n"};
  if (!call.parser.parse(arguments)) return 0;
  call.head.connect().call("POST", "/api/state/erase" + call.query());
  return 0;
}

int state_backup(Arguments arguments) {
  std::string file;
  Options parser{
      "state backup",
      "Copies the state of all durable actors, as it is at one moment, to a file on this machine. The "
      "actors go on meanwhile.\n\nExample:\n  troupe state backup /mnt/backups/state.db\n"};
  const HeadFlags choice{parser};
  parser.required("FILE", file, "It is replaced once the copy is whole");
  if (!parser.parse(arguments)) return 0;
  const HeadClient head = choice.connect();
  const std::uint64_t size = detail::write_backup(file, [&](std::uint64_t backup, std::uint64_t offset) {
    HttpReply reply = head.call("GET", fmt::format("/api/state/backup?backup={}&offset={}", backup, offset));
    return detail::BackupChunk{parse_count("the backup's number", reply.headers["Troupe-Backup"]),
                               parse_count("the backup's size", reply.headers["Troupe-Backup-Size"]),
                               std::move(reply.body)};
  });
  fmt::print(stderr, "Wrote {} to {}.\n", bytes_text(size), file);
  return 0;
}

int state_restore(Arguments arguments) {
  std::string file;
  Options parser{
      "state restore",
      "Makes a backup the durable state of the head that is next started on this machine. It replaces "
      "nothing.\n\nExample:\n  troupe state restore /mnt/backups/state.db\n"};
  parser.required("FILE", file, "From `troupe state backup`");
  if (!parser.parse(arguments)) return 0;
  const FolderLock folder_lock = Home{}.lock_head_folder();
  restore_state(file, folder_lock.folder);
  fmt::print(stderr, "The state is restored. Start the head, and then the programs that spawn the actors.\n");
  return 0;
}

}  // namespace

int run_state(Arguments arguments) {
  constexpr auto verbs =
      std::to_array<Command>({{"list", "List the stored state", state_list},
                              {"backup", "Copy all state to a file, while the cluster runs", state_backup},
                              {"restore", "Put a backup in place, before the head starts", state_restore},
                              {"erase", "Delete the state of an actor that has ended", state_erase}});
  return run_verb("state", verbs,
                  "  troupe state backup /mnt/backups/state.db\n  troupe state erase account\n", arguments);
}

}  // namespace troupe::cli
