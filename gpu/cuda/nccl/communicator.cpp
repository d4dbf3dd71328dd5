#include "communicator.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <tuple>
#include <utility>

#include "errors.hpp"

namespace troupe::gpu {
namespace {

using namespace std::chrono_literals;

constexpr auto watch_interval = 20ms;
constexpr std::size_t marker_count = 64;

/// A rank may finish and exit while the others are still in the last operation that it took part in.
constexpr auto grace_after_death = 1000ms;

/// A clean shutdown needs every rank, and is not worth a long wait.
constexpr std::chrono::milliseconds longest_shutdown = 5s;

ncclUniqueId group_id_of(const RankInfo& first) {
  ncclUniqueId id{};
  if (first.group_id.size() != sizeof id) {
    throw InvalidArgument{"the first introduction is not rank 0's; pass them in rank order"};
  }
  std::memcpy(&id, first.group_id.data(), sizeof id);
  return id;
}

}  // namespace

Communicator::Communicator(const GpuContext& context, std::shared_ptr<DeviceGroups> groups,
                           const std::vector<RankInfo>& rank_infos, compute::Rank rank,
                           std::chrono::milliseconds timeout)
    : context_{context},
      groups_{std::move(groups)},
      stream_{context.stream(compute::Stream::Collective)},
      timeout_{timeout},
      peers_{rank_infos, rank},
      watching_{*groups_, peers_},
      last_progress_{std::chrono::steady_clock::now()},
      failure_check_{context.watchdog(),
                     [this] { return failed_ || groups_->has_failed() || peers_.any_has_ended(); }} {
  const GpuContext::Scope scope{context_, "starting an NCCL group"};
  while (markers_.size() < marker_count) {
    markers_.push_back(make_cuda_event());
    spare_markers_.push_back(markers_.back().get());
  }
  queued_markers_.reserve(marker_count);

  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  const ncclUniqueId id = group_id_of(rank_infos.front());
  guard([&] {
    check_result(nccl().init(&communicator_, static_cast<int>(rank_infos.size()), id,
                             static_cast<int>(rank.value), &config),
                 "start a group");
  });
  watcher_ = std::jthread{[this](const std::stop_token& stop) { run_watcher(stop); }};
  progress_follower_ = std::jthread{[this](const std::stop_token& stop) { follow_progress(stop); }};
}

Communicator::~Communicator() {
  const Watchdog::Call call{context_.watchdog(), "shutting NCCL down"};
  {
    const std::scoped_lock lock{mutex_};
    closing_ = true;
    timeout_ = std::min(timeout_, longest_shutdown);
    last_progress_ = std::chrono::steady_clock::now();
  }
  try {
    ncclComm_t finalized = nullptr;
    when_ready([&] { check_result(nccl().finalize(communicator_), "shut down"); });
    when_ready([&] { finalized = std::exchange(communicator_, nullptr); });
    nccl().destroy(finalized);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the communicator has been aborted instead.
  }
  watcher_.request_stop();
  progress_follower_.request_stop();
  watcher_.join();
  progress_follower_.join();
  groups_->note_finished(queued_markers_.size());
  markers_.clear();
}

void Communicator::await(cudaEvent_t event) {
  auto alone_since = std::chrono::steady_clock::now();
  while (!groups_->has_failed() && !context_.has_finished(event)) {
    // While an operation is under way, the deadline is that of its group's watcher.
    if (groups_->has_unfinished_operations()) alone_since = std::chrono::steady_clock::now();
    if (elapsed_since(alone_since) > timeout_) {
      context_.watchdog().note_timeout(timeout_);
      throw Timeout{fmt::format("GPU {} has not finished its work after {} ms", context_.gpu().index,
                                timeout_.count())};
    }
    std::this_thread::sleep_for(poll_interval);
  }
  groups_->throw_if_any_rank_failed();  // NCCL-2
}

/// Returns whether NCCL can take a call. Throws if the group has failed.
bool Communicator::inspect() {
  groups_->throw_if_failed();  // NCCL-4
  ncclResult_t state = ncclSuccess;
  check_nccl(nccl().poll(communicator_, &state), "report its state");
  check_result(state, "go on");
  if (state == ncclSuccess && queued_markers_.empty()) last_progress_ = std::chrono::steady_clock::now();
  check_deadlines();
  return state == ncclSuccess;
}

void Communicator::check_deadlines() {
  const std::optional<PeerWatch::Death> death = groups_->first_death();
  const auto progress = std::max(last_progress_, groups_->last_progress());
  if (death && elapsed_since(std::max(death->noticed, progress)) > grace_after_death) {
    throw PeerLost{death->ranks + " died"};
  }
  if (elapsed_since(progress) > timeout_) {
    throw PeerLost{death ? death->ranks + " died"
                         : fmt::format("{} has not answered for {} ms", peers_.suspects(), timeout_.count())};
  }
}

void Communicator::check_result(ncclResult_t result, const char* action) {
  if (result == ncclRemoteError || result == ncclSystemError) {
    const std::string reason = nccl().explain(result);
    // A dying process closes its sockets some time before it ends.
    if (const auto death = groups_->await_death(grace_after_death))
      throw PeerLost{fmt::format("{} died ({})", death->ranks, reason)};
    if (result == ncclRemoteError)
      throw PeerLost{fmt::format("NCCL lost {} ({})", peers_.suspects(), reason)};
  }
  check_nccl(result, action);
}

void Communicator::mark_queued() {
  std::unique_lock lock{mutex_};
  // With no marker to spare, the newest moves on to cover this operation too.
  if (!spare_markers_.empty()) groups_->note_queued();
  std::vector<cudaEvent_t>& source = spare_markers_.empty() ? queued_markers_ : spare_markers_;
  cudaEvent_t marker = source.back();
  source.pop_back();
  lock.unlock();  // NCCL-3
  const GpuContext::Scope scope{context_, "recording an event"};
  check_cuda(cudaEventRecord(marker, stream_), "cannot record an event");
  lock.lock();
  queued_markers_.push_back(marker);
}

/// Only one thread calls this, so the oldest marker stays the oldest while the mutex is free.
void Communicator::note_progress() {
  for (cudaEvent_t marker = oldest_marker(); marker && context_.has_finished(marker);
       marker = oldest_marker()) {
    const std::scoped_lock lock{mutex_};
    queued_markers_.erase(queued_markers_.begin());
    spare_markers_.push_back(marker);
    groups_->note_finished(1);
  }
}

cudaEvent_t Communicator::oldest_marker() {
  const std::scoped_lock lock{mutex_};
  return queued_markers_.empty() ? nullptr : queued_markers_.front();
}

void Communicator::fail(const Error& error) {
  std::unique_lock lock{mutex_};
  if (failed_) return;
  // A group that closes with nothing on the stream can be aborted without harm to the others.
  failure_ = closing_ && queued_markers_.empty() ? error : groups_->fail(error);
  failed_ = true;  // NCCL-2
  ncclComm_t broken = std::exchange(communicator_, nullptr);
  lock.unlock();  // NCCL-3
  const Watchdog::Call call{context_.watchdog(), "aborting NCCL"};
  if (broken) nccl().abort(broken);
}

void Communicator::throw_if_failed() const {
  if (failed_) failure_->raise();
}

void Communicator::run_watcher(const std::stop_token& stop) {
  try {
    while (!stop.stop_requested()) {
      std::this_thread::sleep_for(watch_interval);
      const Watchdog::Call call{context_.watchdog(), "asking NCCL for its state"};
      const std::scoped_lock lock{mutex_};
      if (communicator_ == nullptr) return;
      std::ignore = inspect();
    }
  } catch (const Error& error) {
    fail(error);
  }
}

void Communicator::follow_progress(const std::stop_token& stop) {
  try {
    while (!stop.stop_requested() && !failed_) {
      std::this_thread::sleep_for(watch_interval);
      note_progress();
    }
  } catch (const Error& error) {
    fail(error);
  }
}

}  // namespace troupe::gpu
