#include "worker/deadlock_search.hpp"

#include <algorithm>
#include <map>

namespace troupe::detail {
namespace {

constexpr std::size_t max_wait_targets = 100'000;
/// Of a wait for all of many futures, the first few are followed.
constexpr std::size_t widest_wait = 1024;
constexpr Duration shortest_search_interval = std::chrono::milliseconds{10};

std::optional<WaitClause> clause_for(const ObjectWait& wait, Time now) {
  WaitClause clause{.age = now - wait.since};
  std::size_t settled = 0;
  for (const ObjectRef& object : wait.objects) {
    if (object->settled) {
      ++settled;
    } else if (clause.targets.size() < widest_wait) {
      clause.targets.push_back(WaitTarget::future(object->id));
    }
  }
  const std::size_t taken_to_end = wait.objects.size() - clause.targets.size();
  if (taken_to_end >= wait.needed || settled >= wait.needed) return std::nullopt;
  clause.needed = static_cast<std::uint32_t>(wait.needed - taken_to_end);
  return clause;
}

}  // namespace

WaitTarget DeadlockSearch::target_for(const Execution& call) const {
  return {WaitTarget::Kind::Call, call.listed_id(), core_.transport.self()};
}

WaitReport DeadlockSearch::report_of(const Execution& call) const {
  return {.subject = target_for(call), .call = call.title(), .driver = core_.welcome.job.driver};
}

std::vector<WaitClause> DeadlockSearch::clauses_of(const Execution& call) const {
  std::vector<WaitClause> clauses;
  if (call.cancelled()) return clauses;
  const Time now = core_.loop.now();
  for (const ObjectWait* wait : call.object_waits) {
    if (std::optional<WaitClause> clause = clause_for(*wait, now)) clauses.push_back(std::move(*clause));
  }
  if (const CoroutineScope* coroutines = call.coroutines_if_any()) {
    for (const auto& [id, coroutine] : coroutines->suspended()) {
      if (clauses.size() < widest_wait)
        clauses.push_back({.targets = {WaitTarget::future(coroutine.awaited)}, .age = now - coroutine.since});
    }
  }
  return clauses;
}

void DeadlockSearch::report_waits(const std::vector<WaitTarget>& subjects, std::vector<WaitReport>& reports) {
  std::set<WaitTarget> calls;
  for (const WaitTarget& subject : subjects) {
    if (subject.kind == WaitTarget::Kind::Call) calls.insert(subject);
    if (subject.kind == WaitTarget::Kind::Turn) report_turn(subject, reports);
  }
  for (const Execution& call : started_) {
    if (calls.erase(target_for(call)) == 0) continue;
    WaitReport& report = reports.emplace_back(report_of(call));
    report.clauses = clauses_of(call);
    report.is_running_method = call.actor != nullptr;
  }
  if (calls.empty()) return;
  for (const auto& [id, actor] : actors_.all()) {
    for (const Execution& call : actor.mailbox) {
      if (!calls.contains(target_for(call))) continue;
      reports.emplace_back(report_of(call)).clauses = {
          {.targets = {{WaitTarget::Kind::Turn, id, core_.transport.self()}}}};
    }
  }
}

void DeadlockSearch::report_turn(const WaitTarget& subject, std::vector<WaitReport>& reports) {
  const auto found = actors_.all().find(subject.id);
  if (found == actors_.all().end()) return;
  WaitClause any_running_call;
  for (const Execution& call : started_) {
    if (call.actor == &found->second) any_running_call.targets.push_back(target_for(call));
  }
  if (std::cmp_greater_equal(any_running_call.targets.size(), found->second.concurrency))
    reports.push_back({.subject = subject, .clauses = {std::move(any_running_call)}});
}

void DeadlockSearch::arm() {
  if (next_search_ != never) return;
  next_search_ = deadline_of(core_.loop, std::max(interval(), shortest_search_interval));
  core_.loop.wake_at(next_search_);
}

void DeadlockSearch::on_time() {
  if (next_search_ == never || !core_.loop.reached(next_search_)) return;
  next_search_ = never;
  conclude();  // A process that has ended, or is of an earlier release, does not answer.
  begin();
}

void DeadlockSearch::begin() {
  ++search_;
  began_ = core_.loop.now();
  const auto is_old = [&](const WaitClause& clause) { return clause.age >= interval() / 2; };
  for (const Execution& call : started_) {
    const std::vector<WaitClause> clauses =
        call.actor != nullptr ? clauses_of(call) : std::vector<WaitClause>{};
    if (!clauses.empty()) arm();
    if (std::ranges::none_of(clauses, is_old)) continue;
    roots_.push_back(target_for(call));
    if (call.purpose != Execution::Purpose::Start) continue;
    const WaitTarget turn{WaitTarget::Kind::Turn,
                          call.actor->incarnation.actor};  // Nobody else knows where it is.
    graph_[turn] = {.subject = turn, .clauses = {{.targets = {roots_.back()}}}};
  }
  const std::set<WaitTarget> roots{roots_.begin(), roots_.end()};
  std::erase_if(announced_, [&](const WaitTarget& call) { return !roots.contains(call); });
  ask(roots_);
}

void DeadlockSearch::ask(const std::vector<WaitTarget>& targets) {
  std::map<Address, std::vector<WaitTarget>> by_process;
  for (const WaitTarget& target : targets) {
    if (target.process.is_process() && asked_.size() < max_wait_targets && asked_.insert(target).second)
      by_process[target.process].push_back(target);
  }
  for (auto& [process, subjects] : by_process)
    core_.transport.send(process, AskWaits{search_, std::move(subjects)});
  unanswered_ += by_process.size();
}

void DeadlockSearch::on(Address /*from*/, WaitsFound message) {
  if (message.search != search_ || unanswered_ == 0) return;
  const Duration elapsed = core_.loop.now() - began_;
  std::vector<WaitTarget> next;
  for (WaitReport& report : message.reports) {
    std::erase_if(report.clauses,
                  [&](const WaitClause& clause) { return clause.age < elapsed; });  // DEADLOCK-1
    for (const WaitClause& clause : report.clauses)
      next.insert(next.end(), clause.targets.begin(), clause.targets.end());
    const WaitTarget subject = report.subject;
    graph_[subject] = std::move(report);
  }
  ask(next);
  if (--unanswered_ == 0) conclude();
}

/// Each actor in a cycle finds it, and the one with the first call announces it.
void DeadlockSearch::conclude() {
  const std::set<WaitTarget> stuck = stuck_in(graph_);
  for (const WaitTarget& root : roots_) {
    const std::vector<const WaitReport*> cycle = cycle_through(root, graph_, stuck);
    const auto comes_first = [&](const WaitReport* call) {
      return call->is_running_method && call->subject < root;
    };
    if (!cycle.empty() && std::ranges::none_of(cycle, comes_first) && announced_.insert(root).second)
      announce(cycle);
  }
  roots_.clear();
  asked_.clear();
  graph_.clear();
  unanswered_ = 0;
}

/// To every program that has an actor or a call in the cycle.
void DeadlockSearch::announce(const std::vector<const WaitReport*>& cycle) {
  const std::string text = describe_cycle(cycle);
  std::set<Address> drivers;
  for (const WaitReport* report : cycle) drivers.insert({report->driver, report->subject.id.owner});
  drivers.erase(core_.welcome.job.driver);
  for (const Address driver : drivers) {
    if (driver.is_driver()) core_.transport.send(driver, Log::warning(text));
  }
  core_.reports.send_at_once(text);
}

}  // namespace troupe::detail
