#include "communicator.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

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

ncclUniqueId group_id_of(const Member& first) {
  ncclUniqueId id{};
  if (first.group_id.size() != sizeof id) {
    throw InvalidArgument{"the first introduction is not rank 0's; pass them in rank order"};
  }
  std::memcpy(&id, first.group_id.data(), sizeof id);
  return id;
}

}  // namespace

Communicator::Communicator(const GpuContext& context, const std::vector<Member>& members, compute::Rank rank,
                           std::chrono::milliseconds timeout)
    : context_{context},
      stream_{context.stream(compute::Stream::Collective)},
      timeout_{timeout},
      peers_{members, rank},
      last_progress_{std::chrono::steady_clock::now()} {
  context_.make_current();
  while (markers_.size() < marker_count) markers_.push_back(make_cuda_event());

  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  const ncclUniqueId id = group_id_of(members.front());
  guard([&] {
    check_result(nccl().init(&communicator_, static_cast<int>(members.size()), id,
                             static_cast<int>(rank.value), &config),
                 "start a group");
  });
  watcher_ = std::jthread{[this](const std::stop_token& stop) { keep_watch(stop); }};
}

Communicator::~Communicator() {
  watcher_.request_stop();
  watcher_.join();
  std::unique_lock lock{mutex_};
  timeout_ = std::min(timeout_, longest_shutdown);
  try {
    context_.make_current();
    await_ready(lock);
    check_result(nccl().finalize(communicator_), "shut down");
    await_ready(lock);
    nccl().destroy(communicator_);
  } catch (const Error& error) {
    fail(error);
  }
}

void Communicator::await(cudaEvent_t event) {
  context_.make_current();
  auto alone_since = std::chrono::steady_clock::now();
  while (!failed_ && !has_finished(event)) {
    // While an operation is under way, the deadline is the watcher's.
    if (unfinished() > 0) alone_since = std::chrono::steady_clock::now();
    if (elapsed_since(alone_since) > timeout_) {
      throw Timeout{fmt::format("GPU {} has not finished its work after {} ms", context_.gpu().index,
                                timeout_.count())};
    }
    std::this_thread::sleep_for(poll_interval);
  }
  throw_if_failed();  // NCCL-2
}

void Communicator::await_ready(std::unique_lock<std::mutex>& lock) {
  for (bool ready = false;; lock.lock()) {
    throw_if_failed();
    guard([&] { ready = inspect(); });
    if (ready) return;
    lock.unlock();
    std::this_thread::sleep_for(poll_interval);
  }
}

/// Returns whether NCCL can take a call. Throws if the group has failed.
bool Communicator::inspect() {
  ncclResult_t state = ncclSuccess;
  check_nccl(nccl().poll(communicator_, &state), "report its state");
  check_result(state, "go on");

  const auto now = std::chrono::steady_clock::now();
  while (unfinished() > 0 && has_finished(markers_[finished_ % marker_count].get())) {
    ++finished_;
    last_progress_ = now;
  }
  const std::optional<PeerWatch::Death>& death = peers_.first_death();
  if (state == ncclSuccess && unfinished() == 0) {
    last_progress_ = now;
    return true;
  }
  if (death && elapsed_since(std::max(death->noticed, last_progress_)) > grace_after_death) {
    throw PeerLost{death->ranks + " died"};
  }
  if (elapsed_since(last_progress_) > timeout_) {
    throw PeerLost{death ? death->ranks + " died"
                         : fmt::format("{} has not answered for {} ms", peers_.suspects(), timeout_.count())};
  }
  return state == ncclSuccess;
}

void Communicator::check_result(ncclResult_t result, const char* action) {
  if (result == ncclRemoteError || result == ncclSystemError) {
    const std::string reason = nccl().explain(result);
    // A dying process closes its sockets some time before it ends.
    if (const auto& death = peers_.await_death(grace_after_death))
      throw PeerLost{fmt::format("{} died ({})", death->ranks, reason)};
    if (result == ncclRemoteError)
      throw PeerLost{fmt::format("NCCL lost {} ({})", peers_.suspects(), reason)};
  }
  check_nccl(result, action);
}

void Communicator::mark_queued() {
  // With the ring full, the newest marker moves on to cover this operation too.
  const std::size_t marker = unfinished() < marker_count ? queued_.load() : queued_ - 1;
  check_cuda(cudaEventRecord(markers_[marker % marker_count].get(), stream_), "cannot record an event");
  queued_ = marker + 1;
}

void Communicator::fail(const Error& error) {
  if (failed_) return;
  failure_ = error;
  failed_ = true;  // NCCL-2
  if (communicator_) nccl().abort(communicator_);
}

void Communicator::throw_if_failed() const {
  if (failed_) failure_->raise();
}

void Communicator::keep_watch(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    std::this_thread::sleep_for(watch_interval);
    const std::scoped_lock lock{mutex_};
    if (failed_) return;
    try {
      context_.make_current();
      std::ignore = inspect();
    } catch (const Error& error) {
      fail(error);
    }
  }
}

}  // namespace troupe::gpu
