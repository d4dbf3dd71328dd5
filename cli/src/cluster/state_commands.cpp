#include <troupe/runtime/error.hpp>

#include "commands.hpp"
#include "head_client.hpp"
#include "json.hpp"
#include "text.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace troupe::cli {
namespace {

using Rows = std::vector<std::vector<std::string>>;

std::string cell_text(const Json& value) {
  if (value.is_null()) return "-";
  if (value.is_boolean()) return value.get<bool>() ? "yes" : "no";
  return value.is_string() ? value.get<std::string>() : value.dump();
}

std::string use_text(const Json& capacity, const Json& available, const std::string& resource) {
  const double total = capacity.at(resource);
  const double used = total - available.value(resource, 0.0);
  if (resource != "memory") return fmt::format("{:g}/{:g}", used, total);
  return bytes_text(static_cast<std::uint64_t>(used)) + "/" + bytes_text(static_cast<std::uint64_t>(total));
}

std::string nodes_table(const Json& nodes) {
  Rows rows{{"NODE", "STATE", "HOST", "CPUS", "GPUS", "MEMORY", "RESOURCES AND LABELS"}};
  for (const Json& node : nodes) {
    auto& row = rows.emplace_back(
        std::vector{cell_text(node.at("id")), cell_text(node.at("state")), cell_text(node.at("host"))});
    const Json& capacity = node.at("capacity");
    const Json& available = node.at("available");
    for (const char* resource : {"cpus", "gpus", "memory"}) {
      row.push_back(node.at("alive").get<bool>() ? use_text(capacity, available, resource) : "-");
    }
    std::string& rest = row.emplace_back();
    for (const auto& [name, amount] : capacity.at("custom").items()) {
      rest += fmt::format("{}:{} ", name, use_text(capacity.at("custom"), available.at("custom"), name));
    }
    for (const auto& [name, value] : node.at("labels").items())
      rest += fmt::format("{}={} ", name, cell_text(value));
  }
  return table_text(rows);
}

std::string plain_table(const Json& items, const std::vector<std::string>& keys) {
  Rows rows{keys};
  for (std::string& heading : rows.front()) {
    std::ranges::transform(heading, heading.begin(),
                           [](unsigned char letter) { return std::toupper(letter); });
  }
  for (const Json& item : items) {
    auto& row = rows.emplace_back();
    for (const std::string& key : keys) {
      // The head may be of a release without that key. A cause may go on with a stack, which the JSON has.
      const std::string text = cell_text(item.value(key, Json()));
      row.push_back(key == "cause" ? text.substr(0, text.find('\n')) : text);
    }
  }
  return table_text(rows);
}

}  // namespace

int run_status(Arguments arguments) {
  bool json = false;
  Options parser{"status",
                 "Shows the nodes and what is held of each, the jobs, and why anything is pending.\n\n"
                 "Examples:\n  troupe status\n  troupe status --address 10.0.0.5:7420 --json\n"};
  const HeadChoice head{parser};
  parser.flag("--json", json, "Print one JSON object");
  if (!parser.parse(arguments)) return 0;

  const Json report = Json::parse(head.connect().get("/api/cluster"));
  if (json) {
    fmt::print("{}\n", json_text(report, 2));
    return 0;
  }
  fmt::print("{}\nJobs:", nodes_table(report.at("nodes")));
  for (const std::string_view status : job_status_names) {
    fmt::print("  {} {}", report.at("jobs").at(status).dump(), status);
  }
  if (report.contains("head")) fmt::print("\nHead:  pid {}", report.at("head").at("pid").dump());
  Rows pending{{"PENDING", "FOR", "BECAUSE"}};
  for (const Json& wait : report.at("pending")) {
    pending.push_back({cell_text(wait.at("what")), fmt::format("{:.0f} s", wait.at("waited_s").get<double>()),
                       cell_text(wait.at("why"))});
  }
  fmt::print("\n\n{}", pending.size() > 1 ? table_text(pending) : "Nothing is pending.\n");
  return 0;
}

int run_list(Arguments arguments) {
  std::string kind;
  bool json = false;
  Options parser{"list",
                 "Lists the nodes, the actors, the running tasks or the stored objects of all programs.\n\n"
                 "Examples:\n  troupe list actors\n  troupe list nodes --json\n"};
  const HeadChoice head{parser};
  bool all = false;
  parser.required("KIND", kind, "nodes, actors, tasks or objects")
      .flag("--all", all, "For actors: add those that have ended, with the cause")
      .flag("--json", json, "Print a JSON list");
  if (!parser.parse(arguments)) return 0;

  const std::map<std::string, std::vector<std::string>> columns{
      {"actors", {"id", "type", "name", "namespace", "state", "node", "detached", "restarts", "cause"}},
      {"tasks", {"id", "name", "node", "pid"}},
      {"objects", {"id", "node", "bytes", "spilled", "copy", "readers"}}};
  if (kind != "nodes" && !columns.contains(kind)) {
    throw InvalidArgument{fmt::format("KIND is \"{}\"; it must be nodes, actors, tasks or objects", kind)};
  }
  if (all && kind != "actors") throw InvalidArgument{"--all is for `troupe list actors`"};
  const Json items = Json::parse(head.connect().get("/api/cluster/" + kind + (all ? "?all=1" : "")));
  fmt::print("{}", json              ? json_text(items, 2) + "\n"
                   : kind == "nodes" ? nodes_table(items)
                                     : plain_table(items, columns.at(kind)));
  return 0;
}

int run_drain(Arguments arguments) {
  std::string node;
  Options parser{"drain",
                 "Places nothing more on a node, and moves its durable and restartable actors away. It "
                 "leaves once its tasks "
                 "and other actors have ended.\n\n"
                 "Example:\n  troupe drain 3\n"};
  const HeadChoice head{parser};
  parser.required("NODE", node, "An id from `troupe list nodes`");
  if (!parser.parse(arguments)) return 0;
  const std::string path = fmt::format("/api/cluster/nodes/{}/drain", parse_count("NODE", node));
  head.connect().call("POST", path);
  fmt::print(stderr, "Node {} is draining.\n", node);
  return 0;
}

}  // namespace troupe::cli
