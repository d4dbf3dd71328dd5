#include "cluster/monitoring/tables.hpp"

#include "cluster/text.hpp"

#include <fmt/core.h>

#include <functional>

namespace troupe::cli {
namespace {

using Cells = std::vector<std::string>;

/// Null if it is missing.
Json at(const Json& item, const char* pointer) {
  const Json::json_pointer place{pointer};
  return item.contains(place) ? item[place] : Json();
}

std::string cell(const Json& item, const char* pointer) {
  const Json value = at(item, pointer);
  if (value.is_null() || (value.is_string() && value.get_ref<const std::string&>().empty())) return "-";
  if (value.is_boolean()) return value.get<bool>() ? "yes" : "no";
  if (value.is_number_float()) return fmt::format("{:g}", value.get<double>());
  return value.is_string() ? value.get<std::string>() : value.dump();
}

/// A cause may go on with a stack, which the JSON has.
std::string first_line(const Json& item, const char* pointer) {
  const std::string text = cell(item, pointer);
  return text.substr(0, text.find('\n'));
}

std::string size_cell(const Json& item, const char* pointer) {
  const Json value = at(item, pointer);
  return value.is_null() ? "-" : bytes_text(value.get<std::uint64_t>());
}

std::string percent_cell(const Json& item, const char* pointer) {
  const Json value = at(item, pointer);
  return value.is_null() ? "-" : fmt::format("{:.0f}%", value.get<double>());
}

std::string time_cell(const Json& item, const char* pointer) {
  const Json value = at(item, pointer);
  return value.is_null() ? "-" : time_text(value.get<double>());
}

std::string job_cell(const Json& item) {
  return cell(item, at(item, "/job").is_null() ? "/program" : "/job");
}

std::string share_text(const Json& capacity, const Json& available, const std::string& resource) {
  const double total = capacity.at(resource);
  const double used = total - available.value(resource, 0.0);
  if (resource != "memory") return fmt::format("{:g}/{:g}", used, total);
  return bytes_text(static_cast<std::uint64_t>(used)) + "/" + bytes_text(static_cast<std::uint64_t>(total));
}

std::string held_cell(const Json& node, const char* resource) {
  return node.at("alive").get<bool>() ? share_text(node.at("capacity"), node.at("available"), resource) : "-";
}

std::string table_of(const Cells& headings, const Json& items,
                     const std::function<Cells(const Json&)>& row_of) {
  std::vector<Cells> rows{headings};
  for (const Json& item : items) rows.push_back(row_of(item));
  return table_text(rows);
}

std::string extras_of(const Json& node) {
  std::string text;
  const Json& custom = node.at("capacity").at("custom");
  for (const auto& [name, amount] : custom.items())
    text += fmt::format("{}:{} ", name, share_text(custom, node.at("available").at("custom"), name));
  for (const auto& [name, value] : node.at("labels").items())
    text += fmt::format("{}={} ", name, value.get<std::string>());
  return text;
}

/// Such as "actor Shard 'kv'".
std::string role_of(const Json& worker) {
  std::string role = cell(worker, "/role");
  if (role == "job") return "the job's command";
  if (role == "tasks" || role == "driver") return role;
  if (role == "actors" && at(worker, "/actor").is_null()) return cell(worker, "/type");
  const std::string name = cell(worker, "/name");
  return "actor " + cell(worker, "/type") + (name == "-" ? "" : " '" + name + "'");
}

}  // namespace

std::string time_text(double seconds) {
  if (seconds < 0.001) return fmt::format("{:.0f} µs", seconds * 1e6);
  if (seconds < 1) return fmt::format("{:.0f} ms", seconds * 1e3);
  if (seconds < 120) return fmt::format("{:.{}f} s", seconds, seconds < 10 ? 1 : 0);
  return seconds < 7200 ? fmt::format("{:.0f} min", seconds / 60) : fmt::format("{:.1f} h", seconds / 3600);
}

std::string nodes_table(const Json& nodes) {
  return table_of(
      {"NODE", "STATE", "HOST", "CPUS", "CPU USE", "GPUS", "MEMORY", "MEMORY USE", "RESOURCES AND LABELS"},
      nodes, [](const Json& node) -> Cells {
        return {cell(node, "/id"),
                cell(node, "/state"),
                cell(node, "/host"),
                held_cell(node, "cpus"),
                percent_cell(node, "/cpu_percent"),
                held_cell(node, "gpus"),
                held_cell(node, "memory"),
                size_cell(node, "/rss_bytes"),
                extras_of(node)};
      });
}

std::string node_usage_tables(const Json& nodes) {
  const std::string text = table_of(
      {"NODE", "HOST", "CPU", "CPUS HELD", "MEMORY", "RESERVED", "MACHINE", "STORE", "SPILLED"}, nodes,
      [](const Json& node) -> Cells {
        return {cell(node, "/id"),
                cell(node, "/host"),
                percent_cell(node, "/cpu_percent"),
                held_cell(node, "cpus"),
                size_cell(node, "/rss_bytes"),
                held_cell(node, "memory"),
                size_cell(node, "/machine_memory/used_bytes") + "/" +
                    size_cell(node, "/machine_memory/limit_bytes"),
                size_cell(node, "/store/used_bytes") + "/" + size_cell(node, "/store/capacity_bytes"),
                size_cell(node, "/store/spilled_bytes")};
      });
  std::vector<Cells> gpus{{"NODE", "GPU", "LOAD", "MEMORY", "HELD BY"}};
  for (const Json& node : nodes) {
    for (const Json& gpu : node.at("gpus")) {
      std::string holders;
      for (const Json& holder : gpu.at("holders"))
        holders += (holders.empty() ? "" : ", ") + cell(holder, "/what");
      gpus.push_back({cell(node, "/id"), cell(gpu, "/uuid").substr(0, 12), percent_cell(gpu, "/percent"),
                      size_cell(gpu, "/used_bytes") + "/" + size_cell(gpu, "/total_bytes"), holders});
    }
  }
  return gpus.size() > 1 ? text + "\n" + table_text(gpus) : text;
}

std::string workers_table(const Json& workers) {
  return table_of({"NODE", "PID", "JOB", "WHAT", "CPU", "CPUS HELD", "MEMORY", "RESERVED", "GPU",
                   "GPU MEMORY", "RUNNING"},
                  workers, [](const Json& worker) -> Cells {
                    const bool has_gpu = at(worker, "/held/gpus") > 0 || at(worker, "/gpu_memory_bytes") > 0;
                    return {cell(worker, "/node"),
                            cell(worker, "/pid"),
                            job_cell(worker),
                            role_of(worker),
                            percent_cell(worker, "/cpu_percent"),
                            cell(worker, "/held/cpus"),
                            size_cell(worker, "/rss_bytes"),
                            size_cell(worker, "/held/memory"),
                            percent_cell(worker, "/gpu_percent"),
                            has_gpu ? size_cell(worker, "/gpu_memory_bytes") : "-",
                            cell(worker, "/running")};
                  });
}

std::string actors_table(const Json& actors) {
  return table_of({"ID", "TYPE", "NAME", "NAMESPACE", "STATE", "JOB", "NODE", "PID", "CPU", "MEMORY",
                   "QUEUED", "DETACHED", "RESTARTS", "CAUSE"},
                  actors, [](const Json& actor) -> Cells {
                    return {cell(actor, "/id"),
                            cell(actor, "/type"),
                            cell(actor, "/name"),
                            cell(actor, "/namespace"),
                            cell(actor, "/state"),
                            job_cell(actor),
                            cell(actor, "/node"),
                            cell(actor, "/pid"),
                            percent_cell(actor, "/cpu_percent"),
                            size_cell(actor, "/rss_bytes"),
                            cell(actor, "/queued"),
                            cell(actor, "/detached"),
                            cell(actor, "/restarts"),
                            first_line(actor, "/cause")};
                  });
}

std::string tasks_table(const Json& tasks) {
  return table_of({"ID", "NAME", "STATE", "JOB", "NODE", "PID", "AGE", "RAN", "WAITS FOR, OR FAILURE"}, tasks,
                  [](const Json& task) -> Cells {
                    return {cell(task, "/id"),
                            cell(task, "/name"),
                            cell(task, "/state"),
                            job_cell(task),
                            cell(task, "/node"),
                            cell(task, "/pid"),
                            time_cell(task, "/age_s"),
                            time_cell(task, "/ran_s"),
                            first_line(task, at(task, "/failure").is_null() ? "/waits_for" : "/failure")};
                  });
}

std::string objects_table(const Json& objects) {
  return table_of({"ID", "NODE", "SIZE", "SPILLED", "COPY", "READERS"}, objects,
                  [](const Json& object) -> Cells {
                    return {cell(object, "/id"),      cell(object, "/node"), size_cell(object, "/bytes"),
                            cell(object, "/spilled"), cell(object, "/copy"), cell(object, "/readers")};
                  });
}

std::string pending_table(const Json& pending) {
  return table_of({"PENDING", "FOR", "BECAUSE"}, pending, [](const Json& wait) -> Cells {
    return {cell(wait, "/what"), time_cell(wait, "/waited_s"), cell(wait, "/why")};
  });
}

std::string autoscaler_text(const Json& autoscaler) {
  constexpr std::size_t decisions_shown = 10;
  std::string text = fmt::format("Autoscaler ({}):\n", cell(autoscaler, "/provider"));
  text += table_of({"TYPE", "SERVING", "STARTING", "DRAINING", "MIN", "MAX"}, autoscaler.at("types"),
                   [](const Json& type) -> Cells {
                     return {cell(type, "/name"),     cell(type, "/serving"), cell(type, "/starting"),
                             cell(type, "/draining"), cell(type, "/min"),     cell(type, "/max")};
                   });
  for (const Json& note : autoscaler.at("notes")) text += printable(note.get<std::string>()) + "\n";
  std::vector<Json> decisions = autoscaler.at("decisions");
  if (decisions.empty()) return text;
  decisions.resize(std::min(decisions.size(), decisions_shown));
  return text + "\n" + table_of({"AGO", "DECISION"}, decisions, [](const Json& decision) -> Cells {
           return {time_cell(decision, "/age_s"), cell(decision, "/text")};
         });
}

bool print_stacks(const HeadClient& head, const Json& worker) {
  const std::string node = cell(worker, "/node");
  bool has_any = false;
  for (const Json& process : Json::parse(
           head.get(fmt::format("/api/cluster/nodes/{}/stacks?pid={}", node, cell(worker, "/pid"))))) {
    fmt::print("== {}: {}, pid {} on node {}\n", printable(role_of(worker)),
               printable(cell(process, "/name")), cell(process, "/pid"), node);
    if (!process.at("problem").is_null()) fmt::print("({})\n", printable(cell(process, "/problem")));
    for (const Json& stack : process.at("stacks")) {
      has_any = true;
      fmt::print("{}:\n", printable(cell(stack, "/title")));
      for (const Json& frame : stack.at("frames"))
        fmt::print("    {}\n", printable(frame.get<std::string>()));
    }
    fmt::print("\n");
  }
  return has_any;
}

}  // namespace troupe::cli
