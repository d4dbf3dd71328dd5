// `troupe actor`.

#include "actor_flags.hpp"
#include "commands.hpp"
#include "head_client.hpp"
#include "json.hpp"
#include "monitoring/tables.hpp"
#include "text.hpp"

#include <fmt/core.h>

#include <array>
#include <thread>

namespace troupe::cli {
namespace {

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
  constexpr std::chrono::seconds timeout{90};
  OneActor call{"actor restart",
                "Starts an actor again, and waits until it serves. Its running calls get 3 s to end.\n\n"
                "Example:\n  troupe actor restart till --namespace shop\n"};
  if (!call.parser.parse(arguments)) return 0;
  const HeadClient head = call.head.connect();
  const Json before = Json::parse(head.get("/api/actors/find" + call.query()));
  const std::string by_id = "?name=" + before.at("id").get<std::string>();
  head.call("POST", "/api/actors/restart" + by_id);
  const auto deadline = std::chrono::steady_clock::now() + timeout;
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
                      timeout.count())};
    }
    std::this_thread::sleep_for(std::chrono::milliseconds{100});
  }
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

}  // namespace troupe::cli
