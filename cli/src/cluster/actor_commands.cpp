// `troupe actor` and `troupe state`.

#include <troupe/actors/cluster.hpp>
#include <troupe/runtime/durable_state.hpp>

#include "commands.hpp"
#include "head_client.hpp"
#include "home.hpp"
#include "json.hpp"
#include "monitoring/tables.hpp"
#include "text.hpp"

#include <fmt/core.h>

#include <array>
#include <thread>

namespace troupe::cli {
namespace {

/// A command that takes one actor's name.
struct OneActor {
  OneActor(const std::string& command, const std::string& description) : parser{command, description} {
    const bool takes_id = command.starts_with("actor");
    parser
        .required(takes_id ? "NAME_OR_ID" : "NAME", name,
                  takes_id ? "The actor's name, or its id from `troupe list actors`" : "The actor's name")
        .optional("--namespace", name_space, "Its namespace, if it has one");
  }

  [[nodiscard]] std::string query() const {
    return fmt::format("?name={}&namespace={}", url_part(name), url_part(name_space.value_or("")));
  }

  Options parser;
  HeadChoice head{parser};
  std::string name;
  std::optional<std::string> name_space;
};

int actor_logs(Arguments arguments) {
  OneActor call{"actor logs",
                "Prints an actor's output and restarts. The log outlives the actor.\n\n"
                "Example:\n  troupe actor logs till --namespace shop\n"};
  if (!call.parser.parse(arguments)) return 0;
  fmt::print("{}", call.head.connect().get("/api/actors/log" + call.query()));
  return 0;
}

int actor_stack(Arguments arguments) {
  OneActor call{"actor stack",
                "Prints the stacks of an actor's threads and of its waiting calls. The actor goes on.\n\n"
                "Example:\n  troupe actor stack till --namespace shop\n"};
  if (!call.parser.parse(arguments)) return 0;
  const HeadClient head = call.head.connect();
  const Json actor = Json::parse(head.get("/api/actors/find" + call.query()));
  if (actor.at("pid").is_null()) {
    throw NotFound{fmt::format("the actor is {}, and no process of it is within reach{}",
                               actor.at("state").get<std::string>(),
                               actor.at("cause").is_null() ? "" : ": " + printable(actor["cause"]))};
  }
  return print_stacks(head, actor) ? 0 : exit_failure;
}

int actor_kill(Arguments arguments) {
  OneActor call{"actor kill",
                "Ends an actor for good. Its calls fail. A durable actor's state stays.\n\n"
                "Example:\n  troupe actor kill till --namespace shop\n"};
  if (!call.parser.parse(arguments)) return 0;
  call.head.connect().call("POST", "/api/actors/kill" + call.query());
  fmt::print(stderr, "The actor has been killed.\n");
  return 0;
}

int actor_restart(Arguments arguments) {
  constexpr std::chrono::seconds patience{90};
  OneActor call{"actor restart",
                "Starts an actor again, and waits until it serves. Its running calls get 3 s to end.\n\n"
                "Example:\n  troupe actor restart till --namespace shop\n"};
  if (!call.parser.parse(arguments)) return 0;
  const HeadClient head = call.head.connect();
  const Json before = Json::parse(head.get("/api/actors/find" + call.query()));
  const std::string by_id = "?name=" + before.at("id").get<std::string>();
  head.call("POST", "/api/actors/restart" + by_id);
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (true) {
    const Json actor = Json::parse(head.get("/api/actors/find" + by_id));
    if (actor.at("state") == "alive" && actor.at("restarts") > before.at("restarts")) {
      fmt::print(stderr, "The actor serves again, on node {}.\n", actor.at("node").dump());
      if (actor.at("cause").is_string() && actor["cause"].get<std::string>().ends_with("by force"))
        fmt::print(stderr, "Its worker had to be killed, so its running and queued calls were cut off.\n");
      return 0;
    }
    if (actor.at("state") == "dead") throw ActorDied{printable(actor.at("cause"))};
    if (std::chrono::steady_clock::now() > deadline) {
      throw Timeout{
          fmt::format("after {} s the actor has not come back; see `troupe actor logs` and `troupe status`",
                      patience.count())};
    }
    std::this_thread::sleep_for(std::chrono::milliseconds{100});
  }
}

int state_list(Arguments arguments) {
  bool json = false;
  Options parser{"state list",
                 "Lists the stored state of durable actors.\n\nExample:\n  troupe state list --json\n"};
  const HeadChoice head{parser};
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
  const HeadChoice choice{parser};
  parser.required("FILE", file, "It is replaced once the copy is whole");
  if (!parser.parse(arguments)) return 0;
  const HeadClient head = choice.connect();
  const std::uint64_t size = detail::write_backup(file, [&](std::uint64_t backup, std::uint64_t offset) {
    HttpReply reply = head.call("GET", fmt::format("/api/state/backup?backup={}&offset={}", backup, offset));
    return detail::BackupPiece{parse_count("the backup's number", reply.headers["Troupe-Backup"]),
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
  const Claim claim = Home{}.claim_for_head();
  restore_state(file, claim.folder);
  fmt::print(stderr, "The state is restored. Start the head, and then the programs that spawn the actors.\n");
  return 0;
}

}  // namespace

int run_actor(Arguments arguments) {
  constexpr auto verbs =
      std::to_array<Command>({{"logs", "Print an actor's log", actor_logs},
                              {"stack", "Print where an actor's threads and waiting calls are", actor_stack},
                              {"kill", "End an actor for good", actor_kill},
                              {"restart", "Start an actor again", actor_restart}});
  return run_verb("actor", verbs,
                  "  troupe actor logs till --namespace shop\n  troupe actor stack 1.1025.3\n", arguments);
}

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
