#include "cluster_routes.hpp"

#include <troupe/actors/cluster.hpp>
#include <troupe/actors/detail/operations.hpp>
#include <troupe/runtime/durable_state.hpp>

#include "autoscaler/autoscaler.hpp"
#include "cluster_report.hpp"
#include "job_manager.hpp"
#include "monitoring/listings.hpp"
#include "monitoring/prometheus.hpp"
#include "monitoring/usage_report.hpp"
#include "options.hpp"

#include <fmt/format.h>

namespace troupe::cli {
namespace {

std::string required(const RouteCall& call, const char* parameter) {
  const std::optional<std::string> value = call.request.parameter(parameter);
  if (!value) throw InvalidArgument{fmt::format("this route needs the parameter `{}`", parameter)};
  return *value;
}

std::string name_space_in(const RouteCall& call) { return call.request.parameter("namespace").value_or(""); }

NodeId node_named(const std::string& text) {
  const std::uint64_t node = parse_count("the node's id", text);
  if (!std::in_range<std::uint32_t>(node)) throw NotFound{"there is no node " + text};
  return static_cast<NodeId>(node);
}

HttpResponse bytes_response(std::string bytes) {
  return {.type = "application/octet-stream", .body = std::move(bytes)};
}

bool looks_like_id(const std::string& text) {
  return std::ranges::count(text, '.') == 2 && text.find_first_not_of("0123456789.") == std::string::npos;
}

/// By its id, or else by its name. Of several with that name it is the live one, or else the last.
/// `elsewhere` gets a namespace that has the name, if none was given.
std::optional<ActorRecord> look_up_actor(const Context& context, const RouteCall& call,
                                         std::string& elsewhere) {
  const std::string name = required(call, "name");
  const std::string name_space = name_space_in(call);
  std::optional<ActorRecord> found;
  for (ActorRecord& actor : list_actor_records(context, WithDead::Yes)) {
    const ActorInfo& info = actor.info;
    if (info.id == name) return std::move(actor);
    const bool is_named = !name.empty() && info.name == name && info.name_space == name_space;
    if (info.name == name && name_space.empty() && !info.name_space.empty()) elsewhere = info.name_space;
    if (is_named && (!found || found->info.state == ActorInfo::State::Dead)) found = std::move(actor);
  }
  return found;
}

[[noreturn]] void throw_no_such_actor(const RouteCall& call, const std::string& elsewhere) {
  const std::string hint =
      elsewhere.empty() ? ""
                        : ". One in the namespace '" + elsewhere + "' has; give that namespace separately";
  throw NotFound{fmt::format("no actor has the name or id '{}'{}", required(call, "name"),
                             name_space_in(call).empty() ? hint : " in that namespace")};
}

ActorRecord actor_in(const Context& context, const RouteCall& call) {
  std::string elsewhere;
  if (std::optional<ActorRecord> actor = look_up_actor(context, call, elsewhere)) return std::move(*actor);
  throw_no_such_actor(call, elsewhere);
}

/// The id of an actor that may be killed or restarted.
std::string id_of_live_actor(const Context& context, const RouteCall& call) {
  const ActorInfo actor = actor_in(context, call).info;
  if (actor.state == ActorInfo::State::Dead) throw InvalidArgument{"that actor has ended: " + actor.cause};
  if (actor.name_space == detail::job_name_space)
    throw InvalidArgument{fmt::format("that is the job {}; `troupe job stop` ends it", actor.name)};
  return actor.id;
}

std::string log_of_actor(const Context& context, const RouteCall& call) {
  const std::string name = required(call, "name");
  std::string elsewhere;
  const std::optional<ActorRecord> actor = look_up_actor(context, call, elsewhere);
  if (!actor) {  // A log outlasts its actor's place in the listing.
    try {
      return looks_like_id(name) ? actor_log_by_id(context, name)
                                 : actor_log(context, name, name_space_in(call));
    } catch (const NotFound&) {
      if (elsewhere.empty()) throw;
      throw_no_such_actor(call, elsewhere);
    }
  }
  const ActorInfo& info = actor->info;
  if (info.name_space == detail::job_name_space)
    throw InvalidArgument{fmt::format("that is the job {}; `troupe job logs` prints its log", info.name)};
  std::string notice;
  if (actor->shares_worker) {
    notice = fmt::format(
        "[troupe: this actor shares its worker, whose output is in {}]\n",
        info.detached ? "the log 'shared-workers' of the namespace 'troupe'" : "its program's log");
  }
  try {
    return notice + (info.detached ? actor_log(context, info.name, info.name_space)
                                   : actor_log_by_id(context, info.id));
  } catch (const NotFound&) {
    return notice;  // It has printed nothing.
  }
}

HttpResponse list(const Context& context, const RouteCall& call) {
  const HttpRequest& request = call.request;
  const std::string all = request.parameter("all").value_or("0");
  if (all != "0" && all != "1") throw InvalidArgument{"`all` must be 0 or 1"};
  ListFilter filter{.all = all == "1",
                    .job = request.parameter("job"),
                    .state = request.parameter("state"),
                    .name = request.parameter("name"),
                    .actor = request.parameter("actor")};
  if (filter.actor && !looks_like_id(*filter.actor))
    throw InvalidArgument{
        fmt::format("'{}' is not an actor's id; `troupe list actors` has those", *filter.actor)};
  if (const auto node = request.parameter("node")) filter.node = node_named(*node);
  if (const auto limit = request.parameter("limit")) filter.limit = parse_count("`limit`", *limit);
  const Listing listing = list_report(context, call.name, filter);
  HttpResponse response = json_response(listing.items);
  response.headers[left_out_header] = std::to_string(listing.left_out);
  if (!listing.silent_nodes.empty()) response.headers[silent_nodes_header] = json_text(listing.silent_nodes);
  return response;
}

Json history(const Context& context, const RouteCall& call) {
  const std::map<std::string, UsageSubject> subjects{
      {"node", UsageSubject::Node}, {"job", UsageSubject::Job}, {"process", UsageSubject::Process}};
  const auto subject = subjects.find(call.name);
  if (subject == subjects.end()) throw NotFound{"there is a history for a node, a job or a process"};
  return history_json(usage_history(context, subject->second, required(call, "id")));
}

Json stacks(const Context& context, const RouteCall& call) {
  const std::uint64_t pid = parse_count("`pid`", required(call, "pid"));
  if (!std::in_range<int>(pid)) throw NotFound{fmt::format("there is no process {}", pid)};
  return stacks_json(read_stacks(context, node_named(call.name), static_cast<int>(pid)));
}

HttpResponse backup(const Context& context, const RouteCall& call) {
  detail::BackupChunk chunk =
      detail::read_backup(context, parse_count("`backup`", call.request.parameter("backup").value_or("0")),
                          parse_count("`offset`", call.request.parameter("offset").value_or("0")));
  HttpResponse response = bytes_response(std::move(chunk.bytes));
  response.headers = {{"Troupe-Backup", std::to_string(chunk.backup)},
                      {"Troupe-Backup-Size", std::to_string(chunk.size)}};
  return response;
}

}  // namespace

std::vector<Route> cluster_routes(const Context& context, const JobManager& jobs,
                                  const Autoscaler* autoscaler) {
  using Call = const RouteCall&;
  const auto status = [&, autoscaler](Call) {
    Json report = status_report(context, jobs.list());
    if (autoscaler != nullptr) report["autoscaler"] = autoscaler->report();
    return json_response(report);
  };
  const auto drain = [&](Call call) {
    drain_node(context, node_named(call.name));
    return json_response({{"draining", true}});
  };
  const auto kill = [&](Call call) {
    kill_actor(context, id_of_live_actor(context, call));
    return json_response({{"killed", true}});
  };
  const auto restart = [&](Call call) {
    restart_actor(context, id_of_live_actor(context, call));
    return json_response({{"restarting", true}});
  };
  const auto erase = [&](Call call) {
    erase_state(context, required(call, "name"), name_space_in(call));
    return json_response({{"erased", true}});
  };
  const auto metrics = [&](Call) -> HttpResponse {
    return {.type = "text/plain; version=0.0.4; charset=utf-8",
            .body = prometheus_report(context, jobs.list())};
  };
  return {
      {"GET", "api/cluster", status},
      {"GET", "api/cluster/*", [&](Call call) { return list(context, call); }},
      {"POST", "api/cluster/nodes/*/drain", drain},
      {"GET", "api/cluster/nodes/*/log",
       [&](Call call) { return bytes_response(node_output(context, node_named(call.name))); }},
      {"GET", "api/cluster/nodes/*/stacks", [&](Call call) { return json_response(stacks(context, call)); }},
      {"GET", "api/usage", [&](Call) { return json_response(top_report(context)); }},
      {"GET", "api/usage/*", [&](Call call) { return json_response(history(context, call)); }},
      {"GET", "api/actors/find",
       [&](Call call) { return json_response(actor_report(context, actor_in(context, call))); }},
      {"GET", "api/actors/log", [&](Call call) { return bytes_response(log_of_actor(context, call)); }},
      {"POST", "api/actors/kill", kill},
      {"POST", "api/actors/restart", restart},
      {"GET", "api/state", [&](Call) { return json_response(states_report(context)); }},
      {"POST", "api/state/erase", erase},
      {"GET", "api/state/backup", [&](Call call) { return backup(context, call); }},
      {"GET", "metrics", metrics},
  };
}

}  // namespace troupe::cli
