#include "caller/task_submitter.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "caller/data_locality.hpp"

namespace troupe::detail {
namespace {

using namespace std::chrono_literals;

constexpr int widest_window = 512;
constexpr int max_failed_starts = 3;
constexpr Duration lease_turn = 100ms;  ///< How long a busy lease is kept when others wait.
constexpr Duration sweep_interval = 100ms;
constexpr int idle_sweeps_kept = 5;

/// The wait of a task that the memory monitor has stopped among others. It doubles with each run. Tasks that
/// were stopped together come back at different times.
Duration memory_delay(int runs, std::size_t already_waiting) {
  const std::chrono::seconds step{1U << static_cast<unsigned>(std::min(runs - 1, 3))};
  return step * static_cast<int>(1 + (already_waiting % 4));
}

}  // namespace

TaskSubmitter::Pool& TaskSubmitter::pool_of(const Call& call) {
  const Demand* demand = call.spec.demand.get();
  const std::optional<DataPlace> data = call.spec.locality ? data_place_of(call.spec) : std::nullopt;
  std::optional<Demand> adjusted;
  if (data || call.isolated) {
    demand = &adjusted.emplace(*demand);
    if (data) adjusted->data_node = data->node;
    if (data && data->gpu) adjusted->labels[data_gpu_label] = std::to_string(*data->gpu);
    adjusted->own_worker = adjusted->own_worker || call.isolated;
  }
  if (last_used_ != nullptr && last_used_->demand == *demand) return *last_used_;

  Pool*& pool = by_demand_[*demand];
  if (pool == nullptr) {
    const PoolId id = next_id(last_pool_);
    pool = &pools_[id];
    *pool = {.id = id, .demand = *demand};
  }
  last_used_ = pool;
  return *pool;
}

TaskSubmitter::Lease* TaskSubmitter::find(LeaseId id) {
  const auto found = leases_.find(id);
  return found == leases_.end() ? nullptr : &found->second;
}

Call* TaskSubmitter::first_in(Pool& pool) {
  for (; !pool.queue.empty(); pool.queue.pop_front()) {
    if (Call* call = calls_.find(pool.queue.front())) return call;
  }
  return nullptr;
}

void TaskSubmitter::touch(Pool& pool) {
  if (!std::exchange(pool.dirty, true)) dirty_.push_back(&pool);
}

void TaskSubmitter::on_ready(Call& call) {
  Pool& pool = pool_of(call);
  call.pool = pool.id;
  pool.queue.push_back(call.id());
  touch(pool);
}

void TaskSubmitter::requeue(Call& call) {
  call.worker = {};
  call.lease = {};
  if (call.result->settled) {  // It was cancelled on the way.
    calls_.forget(call);
    return;
  }
  if (calls_.awaits_inputs_again(call)) return;
  Pool& pool = pool_of(call);
  call.pool = pool.id;
  // Insert it before the first queued call that is newer.
  pool.queue.insert(std::ranges::find_if(pool.queue, [&](CallId queued) { return queued > call.id(); }),
                    call.id());
  touch(pool);
}

void TaskSubmitter::on_ended(const Call& call) {
  Lease* lease = call.worker ? find(call.lease) : nullptr;
  if (lease == nullptr) {
    if (const auto pool = pools_.find(call.pool); pool != pools_.end()) touch(pool->second);
    return;
  }
  --lease->unfinished;
  lease->waiting = std::max(lease->waiting - 1, 0);
  lease->window = std::min(lease->window + 1, widest_window);
  lease->stalled = false;
  touch(*lease->pool);
}

void TaskSubmitter::run_deferred() {
  while (!dirty_.empty()) {
    Pool& pool = *dirty_.back();
    dirty_.pop_back();
    pool.dirty = false;
    serve(pool);
    include_in_sweep(pool);
  }
}

bool TaskSubmitter::turn_is_over(const Lease& lease) const {
  const Demand& demand = lease.pool->demand;
  if (demand.spread) return lease.sent > 0;
  if (demand.max_calls && lease.sent >= *demand.max_calls) return true;
  // Suspended tasks may wait for queued ones, so their lease keeps being fed.
  return lease.wanted && lease.sent > 0 && lease.waiting == 0 &&
         env_.clock.now() - lease.granted >= lease_turn;
}

bool TaskSubmitter::accepts(const Lease& lease) const {
  return !lease.stalled && lease.unfinished - lease.waiting < lease.window &&
         lease.waiting < max_waiting_tasks && !turn_is_over(lease);
}

bool TaskSubmitter::is_done_with(const Lease& lease) const {
  if (lease.unfinished > 0) return false;
  const Pool& pool = *lease.pool;
  const bool second_best =
      pool.demand.spread || pool.demand.data_node.value_or(lease.worker.node) != lease.worker.node;
  return turn_is_over(lease) || (pool.queue.empty() && (lease.wanted || second_best));
}

void TaskSubmitter::serve(Pool& pool) {
  Call* call = first_in(pool);
  for (; call != nullptr; call = first_in(pool)) {
    Lease* best = nullptr;
    for (Lease* lease : pool.leases) {
      if (accepts(*lease) && (best == nullptr || lease->unfinished < best->unfinished)) best = lease;
    }
    if (best == nullptr) break;
    pool.queue.pop_front();
    pool.progressed = true;
    ++best->sent;
    ++best->unfinished;
    best->idle_sweeps = 0;
    call->lease = best->id;
    calls_.send(*call, best->worker);
  }
  for (std::size_t i = pool.leases.size(); i-- > 0;) {
    if (!is_done_with(*pool.leases[i])) continue;
    if (call == nullptr) withdraw_requests(pool);
    give_back(*pool.leases[i]);
  }
  if (call != nullptr) request_leases(pool, *call);
}

void TaskSubmitter::request_leases(Pool& pool, const Call& first) {
  pool.backlogged = true;
  const std::size_t wanted = std::min(pool.queue.size(), std::max<std::size_t>(2, pool.leases.size()));
  if (pool.requests.size() >= wanted) return;

  // This process's own idle leases must not make the data's node look full.
  if (pool.demand.data_node) {
    std::vector<Lease*> idle;
    for (auto& [id, lease] : leases_) {
      if (lease.pool != &pool && lease.unfinished == 0 && lease.pool->queue.empty() &&
          lease.worker.node == pool.demand.data_node) {
        idle.push_back(&lease);
      }
    }
    for (Lease* lease : idle) {
      withdraw_requests(*lease->pool);
      give_back(*lease);
    }
  }
  while (pool.requests.size() < wanted) {
    const RequestId request = pool.requests.emplace_back(next_id(last_request_));
    requests_[request] = &pool;
    RequestLease message{request, pool.id, env_.job, first.spec.code->name, pool.demand, env_.warn_after};
    if (const auto gpu = message.demand.labels.extract(data_gpu_label))
      env_.transport.send(placement_address, PreferGpu{gpu.mapped()});
    env_.transport.send(placement_address, message);
  }
}

void TaskSubmitter::withdraw_requests(Pool& pool) {
  for (const RequestId request : std::exchange(pool.requests, {})) {
    requests_.erase(request);
    env_.transport.send(placement_address, WithdrawRequest{request});
  }
}

void TaskSubmitter::give_back(Lease& lease) {
  env_.transport.send(placement_address, ReturnLease{lease.id});
  drop(lease);
}

void TaskSubmitter::drop(Lease& lease) {
  std::erase(lease.pool->leases, &lease);
  leases_.erase(LeaseId{lease.id});
}

TaskSubmitter::Pool* TaskSubmitter::pool_for(const Demand& held) {
  if (!held.cpus_only()) return nullptr;
  const NodeId here = env_.self().node;
  // Demands are ordered by their need first.
  for (auto next = by_demand_.lower_bound({.need = held.need});
       next != by_demand_.end() && next->first.need == held.need; ++next) {
    const auto& [demand, pool] = *next;
    if (demand.data_node.value_or(here) == here && first_in(*pool) != nullptr &&
        can_substitute(held, here, demand)) {
      return pool;
    }
  }
  return nullptr;
}

bool TaskSubmitter::run_here(const Demand& held) {
  Pool* pool = pool_for(held);
  if (pool == nullptr) return false;
  Call* call = nullptr;
  for (; call == nullptr; pool->queue.pop_back()) call = calls_.find(pool->queue.back());
  pool->progressed = true;
  include_in_sweep(*pool);
  calls_.send(*call, env_.self());
  return true;
}

void TaskSubmitter::on_time() {
  if (!delayed_.empty()) requeue_delayed();
  if (!env_.clock.reached(next_sweep_)) return;
  run_deferred();
  sweep();
  next_sweep_ = swept_.empty() ? never : env_.clock.now() + sweep_interval;
  env_.clock.wake_at(next_sweep_);
}

void TaskSubmitter::include_in_sweep(Pool& pool) {
  if (std::exchange(pool.swept, true)) return;
  swept_.push_back(&pool);
  if (next_sweep_ == never) {
    next_sweep_ = env_.clock.now() + sweep_interval;
    env_.clock.wake_at(next_sweep_);
  }
}

void TaskSubmitter::sweep() {
  last_used_ = nullptr;
  for (Pool* pool : std::exchange(swept_, {})) {
    pool->swept = sweep(*pool);
    if (pool->swept) {
      swept_.push_back(pool);
    } else if (pool->queue.empty()) {
      by_demand_.erase(pool->demand);
      pools_.erase(PoolId{pool->id});
    }
  }
}

bool TaskSubmitter::sweep(Pool& pool) {
  if (std::exchange(pool.progressed, false)) {
    pool.last_progress = env_.clock.now();
    pool.warned = false;
  }
  const bool backlogged = std::exchange(pool.backlogged, false);
  if (first_in(pool) != nullptr) return !pool.leases.empty();
  if (!backlogged) withdraw_requests(pool);
  for (std::size_t i = pool.leases.size(); i-- > 0;) {
    Lease& lease = *pool.leases[i];
    if (lease.unfinished == 0 && ++lease.idle_sweeps >= idle_sweeps_kept) give_back(lease);
  }
  return !pool.leases.empty() || !pool.requests.empty();
}

void TaskSubmitter::on_death(const ProcessGone& gone) {
  std::vector<Lease*> lost;
  bool had_calls = false;
  std::optional<WorkerOutOfMemory> out_of_memory;
  for (auto& [id, lease] : leases_) {
    if (lease.worker != gone.process) continue;
    lost.push_back(&lease);
    if (lease.out_of_memory) out_of_memory = lease.out_of_memory;
    had_calls = had_calls || lease.unfinished > 0;
  }
  for (Lease* lease : lost) {
    touch(*lease->pool);
    drop(*lease);
  }
  if (!had_calls) return;

  // If no call was running, the oldest call that has retries spends one. Otherwise a worker that always
  // crashes between calls would be retried for ever.
  bool unclaimed = !gone.culprit;
  for (Call* call : calls_.held_by(gone.process)) {
    const bool stands_in = call->spec.retries > 0 && std::exchange(unclaimed, false);
    recover(*call, gone, gone.with_node || gone.culprit == call->result->id || stands_in, out_of_memory);
  }
}

void TaskSubmitter::recover(Call& call, const ProcessGone& gone, bool culprit,
                            std::optional<WorkerOutOfMemory> out_of_memory) {
  const bool spent = culprit && ++call.crashes > call.spec.retries;
  if (spent || (call.spec.retries == 0 && call.started)) {
    const std::string runs = call.crashes > 1 ? fmt::format(" {} times", call.crashes) : "";
    calls_.fail(call, {out_of_memory ? ErrorCode::OutOfMemory : ErrorCode::WorkerDied,
                       fmt::format("{} lost its worker{}: {}", call.spec.code->name, runs, gone.report)});
    return;
  }
  if (culprit)
    calls_.note_failure(call, {ErrorCode::WorkerDied, "it lost its worker, and runs again: " + gone.report});
  // A task that was waiting may be waiting for the culprit, and must outlive it to hear of the crash.
  call.isolated = call.isolated || (call.started && !culprit);
  if (!culprit || !out_of_memory || !out_of_memory->crowded || call.result->settled) {
    requeue(call);
    return;
  }
  call.worker = {};
  call.lease = {};
  delayed_.push_back({env_.clock.now() + memory_delay(call.crashes, delayed_.size()), call.id()});
  env_.clock.wake_at(delayed_.back().until);
}

void TaskSubmitter::requeue_delayed() {
  for (const Delayed& retry : std::exchange(delayed_, {})) {
    Call* call = calls_.find(retry.call);
    if (call == nullptr) continue;
    if (env_.clock.reached(retry.until)) {
      requeue(*call);
    } else {
      delayed_.push_back(retry);
    }
  }
  run_deferred();
}

void TaskSubmitter::on(Address /*from*/, const WorkerOutOfMemory& message) {
  for (auto& [id, lease] : leases_) {
    if (lease.worker == message.worker) lease.out_of_memory = message;
  }
}

TaskSubmitter::Pool* TaskSubmitter::pool_asking(RequestId request) {
  const auto entry = requests_.extract(request);
  if (!entry) return nullptr;
  std::erase(entry.mapped()->requests, request);
  touch(*entry.mapped());
  return entry.mapped();
}

void TaskSubmitter::on(Address /*from*/, const LeaseGranted& message) {
  Pool* pool = pool_asking(message.request);
  if (pool == nullptr) {
    env_.transport.send(placement_address, ReturnLease{message.lease});
    return;
  }
  Lease& lease = leases_[message.lease] = {message.lease, message.worker, pool, env_.clock.now()};
  pool->leases.push_back(&lease);
  pool->failed_starts = 0;
  env_.watcher.watch(message.worker);
  env_.transport.send(message.worker, TakeLease{message.lease, pool->demand});
}

void TaskSubmitter::on(Address /*from*/, const LeaseRefused& message) {
  Pool* pool = pool_asking(message.request);
  if (pool == nullptr) return;
  if (message.failure.code == ErrorCode::WorkerDied && ++pool->failed_starts <= max_failed_starts) return;
  for (const CallId id : std::exchange(pool->queue, {})) {
    if (Call* call = calls_.find(id)) {
      calls_.fail(*call,
                  {message.failure.code, call->spec.code->name + " cannot run: " + message.failure.message});
    }
  }
}

void TaskSubmitter::on(Address /*from*/, const StillWaiting& message) {
  const auto found = requests_.find(message.request);
  if (found == requests_.end()) return;
  Pool& pool = *found->second;
  const bool moving = pool.progressed || env_.clock.now() - pool.last_progress < env_.warn_after / 2;
  if (!moving && first_in(pool) != nullptr && !std::exchange(pool.warned, true)) env_.warn(message.why);
}

void TaskSubmitter::on(Address /*from*/, const LeaseWanted& message) {
  if (Lease* lease = find(message.lease)) {
    lease->wanted = true;
    touch(*lease->pool);
  }
}

void TaskSubmitter::on(Address from, const CallDeclined& message) {
  Call* call = calls_.find(message.call);
  if (call == nullptr || call->worker != from) return;
  if (Lease* lease = find(call->lease)) {
    --lease->sent;
    --lease->unfinished;
    lease->window = 1;
    lease->stalled = true;
    touch(*lease->pool);
  }
  requeue(*call);
}

void TaskSubmitter::on(Address /*from*/, const WorkerIdle& message) {
  if (Lease* lease = find(message.lease)) {
    lease->stalled = false;
    lease->waiting = std::min(static_cast<int>(message.waiting), lease->unfinished);
    touch(*lease->pool);
  }
}

}  // namespace troupe::detail
