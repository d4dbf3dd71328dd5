#include "cluster/monitoring/prometheus.hpp"

#include "cluster/cluster_report.hpp"
#include "cluster/monitoring/listings.hpp"
#include "cluster/monitoring/usage_report.hpp"
#include "cluster/text.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace troupe::cli {
namespace {

enum class Quoted : bool { No, Yes };

std::string escaped(std::string bytes, Quoted quoted) {
  std::string text;
  for (const char letter : take_utf8(bytes)) {
    if (letter == '\n') {
      text += "\\n";
      continue;
    }
    if (letter == '\\' || (letter == '"' && quoted == Quoted::Yes)) text += '\\';
    text += letter;
  }
  return text;
}

std::string sample_line(const std::string& name, const Labels& labels, double value) {
  std::string list;
  for (const auto& [label, text] : labels)
    list += fmt::format("{}{}=\"{}\"", list.empty() ? "" : ",", label, escaped(text, Quoted::Yes));
  return fmt::format("{}{{{}}} {}\n", name, list, value);
}

std::string histogram_lines(const MetricSeries& series) {
  std::string text;
  Labels labels = series.labels;
  double count = 0;
  for (std::size_t i = 0; i < series.counts.size(); ++i) {
    labels["le"] = i < series.bounds.size() ? fmt::format("{}", series.bounds[i]) : "+Inf";
    count += static_cast<double>(series.counts[i]);
    text += sample_line(series.name + "_bucket", labels, count);
  }
  return text + sample_line(series.name + "_sum", series.labels, series.value) +
         sample_line(series.name + "_count", series.labels, count);
}

std::string exposition_of(std::vector<MetricSeries> all) {
  constexpr std::array kinds{"counter", "gauge", "histogram"};
  std::ranges::sort(all, {}, [](const MetricSeries& series) { return std::tie(series.name, series.labels); });
  std::string text;
  std::string_view family;
  for (const MetricSeries& series : all) {
    if (std::exchange(family, series.name) != series.name) {
      if (!series.help.empty())
        text += fmt::format("# HELP {} {}\n", series.name, escaped(series.help, Quoted::No));
      text += fmt::format("# TYPE {} {}\n", series.name, kinds.at(static_cast<std::size_t>(series.kind)));
    }
    text += series.kind == MetricKind::Histogram ? histogram_lines(series)
                                                 : sample_line(series.name, series.labels, series.value);
  }
  return text;
}

/// A metric that is a number in a listing's JSON. A name that ends in _total is a counter.
struct Column {
  const char* name;
  const char* pointer;
  const char* help;
};

constexpr auto usage_columns = std::to_array<Column>({
    {"cpu_seconds_total", "/cpu_seconds", "CPU time that it has used."},
    {"resident_memory_bytes", "/rss_bytes", "Memory that it really holds."},
});
constexpr auto node_columns = std::to_array<Column>({
    {"cpus", "/capacity/cpus", "CPUs that a node offers."},
    {"available_cpus", "/available/cpus", "CPUs that nothing holds."},
    {"gpus", "/capacity/gpus", "GPUs that a node offers."},
    {"available_gpus", "/available/gpus", "GPUs that nothing holds."},
    {"memory_bytes", "/capacity/memory", "Memory that a node offers."},
    {"available_memory_bytes", "/available/memory", "Memory that nothing has reserved."},
    {"machine_memory_used_bytes", "/machine_memory/used_bytes",
     "Memory in use on its machine or control group."},
    {"machine_memory_limit_bytes", "/machine_memory/limit_bytes",
     "The memory of that machine or control group."},
    {"store_bytes", "/store/used_bytes", "Blocks in the store's memory."},
    {"store_capacity_bytes", "/store/capacity_bytes", "The store's size."},
    {"spilled_bytes", "/store/spilled_bytes", "Blocks on disk."},
});
constexpr auto gpu_columns = std::to_array<Column>({
    {"load_percent", "/percent", "The share of the time in which a kernel runs."},
    {"memory_used_bytes", "/used_bytes", "The GPU's memory in use."},
    {"memory_bytes", "/total_bytes", "All of the GPU's memory."},
});
constexpr auto worker_columns = std::to_array<Column>({
    {"reserved_cpus", "/held/cpus", "CPUs that it holds."},
    {"reserved_gpus", "/held/gpus", "GPUs that it holds."},
    {"reserved_memory_bytes", "/held/memory", "Memory that it has reserved."},
    {"gpu_load_percent", "/gpu_percent", "The mean load of the GPUs that it holds."},
    {"gpu_memory_bytes", "/gpu_memory_bytes", "GPU memory that it really holds."},
});

class Samples {
 public:
  void add_columns(std::string_view subject, std::span<const Column> columns, const Json& item,
                   const Labels& labels) {
    for (const Column& column : columns) {
      const Json::json_pointer place{column.pointer};
      if (item.contains(place) && item[place].is_number())
        add(fmt::format("{}_{}", subject, column.name), column.help, labels, item[place].get<double>());
    }
  }

  void add_counts(const std::string& name, const char* help, const char* label,
                  const std::map<std::string, double>& counts) {
    for (const auto& [value, count] : counts) add(name, help, {{label, value}}, count);
  }

  void add(const std::string& name, const char* help, const Labels& labels, double value) {
    all.push_back({"troupe_" + name, help, name.ends_with("_total") ? MetricKind::Counter : MetricKind::Gauge,
                   labels, value});
  }

  std::vector<MetricSeries> all;
};

std::string label_of(const Json& value) {
  if (value.is_null()) return "";
  return value.is_string() ? value.get<std::string>() : value.dump();
}

void add_nodes(Samples& samples, const Json& nodes) {
  std::map<std::string, double> counts{{"alive", 0}, {"draining", 0}, {"dead", 0}};
  for (const Json& node : nodes) {
    ++counts[node["state"].get<std::string>()];
    if (!node["alive"].get<bool>()) continue;
    const std::string id = label_of(node["id"]);
    samples.add_columns("node", node_columns, node, {{"node", id}});
    samples.add_columns("node", usage_columns, node, {{"node", id}});
    for (const Json& gpu : node["gpus"])
      samples.add_columns("gpu", gpu_columns, gpu, {{"node", id}, {"gpu", label_of(gpu["uuid"])}});
  }
  samples.add_counts("nodes", "Nodes that have joined.", "state", counts);
}

void add_workers(Samples& samples, const Json& workers) {
  for (const Json& worker : workers) {
    const Labels labels{{"node", label_of(worker["node"])},
                        {"worker", label_of(worker["id"])},
                        {"program", label_of(worker[worker["job"].is_null() ? "program" : "job"])},
                        {"role", label_of(worker["role"])},
                        {"actor", label_of(worker[worker["name"].is_null() ? "type" : "name"])}};
    samples.add_columns("worker", usage_columns, worker, labels);
    samples.add_columns("worker", worker_columns, worker, labels);
  }
}

}  // namespace

std::string prometheus_report(const Context& context, std::span<const Job> jobs) {
  const Allocations allocations = list_allocations(context);
  const Inspection inspection = inspect(context, InspectionDepth::Usage);
  const std::vector<ActorRecord> actors = list_actor_records(context, WithDead::No);
  Samples samples{read_metrics(context)};
  add_nodes(samples, nodes_json(context, allocations, inspection));
  add_workers(samples, workers_json(inspection.processes, actors));
  samples.add_counts("leases", "Requests for resources.", "state",
                     {{"held", allocations.leases.size()}, {"pending", allocations.pending.size()}});
  std::map<std::string, double> actor_counts{{"pending", 0}, {"alive", 0}, {"restarting", 0}};
  for (const ActorRecord& actor : actors) ++actor_counts[std::string{name_of(actor.info.state)}];
  samples.add_counts("actors", "Actors of all programs.", "state", actor_counts);
  samples.add_counts("jobs", "Jobs that the head remembers.", "status", count_by_status(jobs));
  return exposition_of(std::move(samples.all));
}

}  // namespace troupe::cli
