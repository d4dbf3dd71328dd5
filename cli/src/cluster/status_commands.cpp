#include <troupe/actors/detail/operations.hpp>

#include "commands.hpp"
#include "head_client.hpp"
#include "json.hpp"
#include "monitoring/listings.hpp"
#include "monitoring/tables.hpp"
#include "text.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace troupe::cli {
namespace {

constexpr const char* calls_shown_of_each_state = "20";

/// The autoscaler's decisions tell of the nodes that it has removed.
Json without_removed(const Json& nodes) {
  Json left = Json::array();
  for (const Json& node : nodes) {
    if (node.at("alive").get<bool>() || !node.at("labels").contains(detail::machine_label))
      left.push_back(node);
  }
  return left;
}

std::string query_of(const std::map<std::string, std::optional<std::string>>& filters) {
  std::string query;
  for (const auto& [name, value] : filters) {
    if (value) query += fmt::format("{}{}={}", query.empty() ? "?" : "&", name, url_part(*value));
  }
  return query;
}

void tell_of_gaps(HttpReply& reply) {
  if (const std::string& count = reply.headers[left_out_header]; !count.empty() && count != "0")
    fmt::print(stderr, "{} more are not shown; see --all and --limit.\n", printable(count));
  if (const std::string& nodes = reply.headers[silent_nodes_header]; !nodes.empty())
    fmt::print(stderr, "These nodes did not answer in time: {}\n", printable(nodes));
}

}  // namespace

int run_status(Arguments arguments) {
  bool json = false;
  Options parser{
      "status",
      "Shows the nodes and their use, the jobs, why anything is pending, and what the autoscaler does.\n\n"
      "Examples:\n  troupe status\n  troupe status --address 10.0.0.5:7420 --json\n"};
  const HeadFlags head{parser};
  parser.flag("--json", json, "Print one JSON object");
  if (!parser.parse(arguments)) return 0;

  const Json report = Json::parse(head.connect().get("/api/cluster"));
  if (json) {
    fmt::print("{}\n", json_text(report, 2));
    return 0;
  }
  fmt::print("{}\nJobs:", nodes_table(without_removed(report.at("nodes"))));
  for (const std::string_view status : job_status_names) {
    fmt::print("  {} {}", report.at("jobs").at(status).dump(), status);
  }
  if (report.contains("head")) fmt::print("\nHead:  pid {}", report.at("head").at("pid").dump());
  const Json& pending = report.at("pending");
  fmt::print("\n\n{}", pending.empty() ? "Nothing is pending.\n" : pending_table(pending));
  if (report.contains("autoscaler")) fmt::print("\n{}", autoscaler_text(report.at("autoscaler")));
  return 0;
}

int run_list(Arguments arguments) {
  std::string kind;
  bool json = false;
  bool all = false;
  std::map<std::string, std::optional<std::string>> filters;
  Options parser{"list",
                 "Lists the nodes, workers, actors, calls or stored objects of all programs.\n\n"
                 "Examples:\n  troupe list actors --all\n  troupe list tasks --state failed --job nightly\n"
                 "  troupe list nodes --json\n"};
  const HeadFlags head{parser};
  parser.required("KIND", kind, "nodes, workers, actors, tasks or objects")
      .flag("--all", all, "Add the actors that have ended; or list every known call, also with --json")
      .optional("--job", filters["job"], "Only those of this job, or of the program with this name")
      .optional("--state", filters["state"], "Only those in these states, such as queued,waiting")
      .optional("--name", filters["name"], "Only those whose name, or actor's type, matches this glob")
      .optional("--node", filters["node"], "Only those on this node")
      .optional("--actor", filters["actor"], "Only the calls to the actor with this id")
      .optional("--limit", filters["limit"], "The most calls of each state; in a table without --all, 20")
      .flag("--json", json, "Print a JSON list. Without --all or --state, its calls are the running ones");
  if (!parser.parse(arguments)) return 0;

  const std::map<std::string, std::string (*)(const Json&)> tables{{"nodes", nodes_table},
                                                                   {"workers", workers_table},
                                                                   {"actors", actors_table},
                                                                   {"tasks", tasks_table},
                                                                   {"objects", objects_table}};
  if (!tables.contains(kind))
    throw InvalidArgument{
        fmt::format("KIND is \"{}\"; it must be nodes, workers, actors, tasks or objects", kind)};
  if (all && kind != "actors" && kind != "tasks") throw InvalidArgument{"--all is for actors and tasks"};
  const bool needs_new_head = !query_of(filters).empty() || (all && kind == "tasks");
  const bool is_table_of_calls = kind == "tasks" && !json;
  if (all || is_table_of_calls) filters["all"] = "1";
  if (is_table_of_calls && !all && !filters["limit"]) filters["limit"] = calls_shown_of_each_state;

  HttpReply reply = head.connect().call("GET", "/api/cluster/" + kind + query_of(filters));
  if (needs_new_head && !reply.headers.contains(left_out_header))
    throw Unsupported{
        "the head runs an earlier release of Troupe, which has no filters and no history of calls"};
  const Json items = Json::parse(reply.body);
  fmt::print("{}", json ? json_text(items, 2) + "\n" : tables.at(kind)(items));
  std::fflush(stdout);
  tell_of_gaps(reply);
  return 0;
}

int run_drain(Arguments arguments) {
  std::string node;
  Options parser{"drain",
                 "Places nothing more on a node, and moves its durable and restartable actors away. It "
                 "leaves once its tasks "
                 "and other actors have ended.\n\n"
                 "Example:\n  troupe drain 3\n"};
  const HeadFlags head{parser};
  parser.required("NODE", node, "An id from `troupe list nodes`");
  if (!parser.parse(arguments)) return 0;
  const std::string path = fmt::format("/api/cluster/nodes/{}/drain", parse_count("NODE", node));
  head.connect().call("POST", path);
  fmt::print(stderr, "Node {} is draining.\n", node);
  return 0;
}

}  // namespace troupe::cli
