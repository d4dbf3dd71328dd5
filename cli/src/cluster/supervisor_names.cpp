#include "supervisor_names.hpp"

#include <troupe/actors/detail/operations.hpp>

#include <ranges>
#include <set>

namespace troupe::cli {
namespace {

void end_supervisor(const Context& context, const std::string& id) {
  if (const auto supervisor = find_supervisor(context, id)) supervisor->kill();
}

}  // namespace

Actor<JobSupervisor> spawn_supervisor(const Context& context, const JobRequest& request,
                                      const JobLimits& limits) {
  end_supervisor(context, request.id);
  const Resources& need = request.resources;
  // A job that asks for nothing runs on the head's node.
  const bool asks = need != Resources{} || !request.labels.empty();
  Labels labels = request.labels;
  if (need != Resources{}) {
    labels[detail::priority_label] = std::to_string(request.priority);
    labels[detail::backfill_label] = std::to_string(limits.backfill.count());
  }
  return context.spawn<JobSupervisor>({.name = request.id,
                                       .name_space = std::string{detail::job_name_space},
                                       .detached = true,
                                       .cpus = need.cpus,
                                       .gpus = need.gpus,
                                       .memory = need.memory,
                                       .resources = need.custom,
                                       .labels = labels,
                                       .node = asks ? std::nullopt : std::optional{context.node()},
                                       .wait_for_nodes = asks});
}

std::optional<Actor<JobSupervisor>> find_supervisor(const Context& context, const std::string& id) {
  return context.find_actor<JobSupervisor>(id, detail::job_name_space);
}

void end_idle_supervisors(const Context& context, std::span<const Job> jobs) {
  const std::vector<ActorInfo> actors = list_actors(context);
  const bool is_cut_off = actors.size() >= longest_listing;
  std::set<std::string> names;
  for (const ActorInfo& actor : actors) {
    if (actor.name_space == detail::job_name_space && actor.type == supervisor_type) names.insert(actor.name);
  }
  // The last first, so that the room which one leaves does not go to a later job.
  for (const Job& job : std::views::reverse(jobs)) {
    const bool may_exist = names.erase(job.request.id) > 0 || is_cut_off;
    if (may_exist && job.state.status != JobStatus::Running) end_supervisor(context, job.request.id);
  }
  for (const std::string& name : names) end_supervisor(context, name);
}

}  // namespace troupe::cli
