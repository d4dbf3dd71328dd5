#include "peer_watch.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

namespace troupe::gpu {

PeerWatch::PeerWatch(std::vector<RankInfo> rank_infos, compute::Rank own)
    : rank_infos_{std::move(rank_infos)}, own_{own} {
  const std::string& table = rank_infos_.at(own.value).process_table;
  watched_.reserve(rank_infos_.size());
  for (std::size_t rank = 0; rank < rank_infos_.size(); ++rank) {
    if (rank == own.value || table.empty() || rank_infos_[rank].process_table != table) continue;
    const auto pidfd = static_cast<int>(syscall(SYS_pidfd_open, rank_infos_[rank].process, 0));
    // After any other failure the rank is left to the timeout, as one on another machine is.
    if (pidfd >= 0 || errno == ESRCH) watched_.push_back({rank, pidfd});
  }
}

PeerWatch::~PeerWatch() {
  for (const Watched& peer : watched_) {
    if (peer.pidfd >= 0) close(peer.pidfd);
  }
}

bool PeerWatch::Watched::has_ended() const {
  pollfd ended{.fd = pidfd, .events = POLLIN, .revents = 0};
  return pidfd < 0 || poll(&ended, 1, 0) > 0;
}

bool PeerWatch::any_has_ended() const { return std::ranges::any_of(watched_, &Watched::has_ended); }

const std::optional<PeerWatch::Death>& PeerWatch::first_death() {
  if (first_death_) return first_death_;
  std::string ranks;
  for (const Watched& peer : watched_) {
    if (peer.has_ended()) ranks += (ranks.empty() ? "" : " and ") + describe(peer.rank);
  }
  if (!ranks.empty()) first_death_ = Death{ranks, std::chrono::steady_clock::now()};
  return first_death_;
}

std::string PeerWatch::suspects() const {
  return rank_infos_.size() == 2 ? describe(1 - own_.value) : "another rank";
}

std::string PeerWatch::describe(std::size_t rank) const {
  return fmt::format("rank {} (process {} on {})", rank, rank_infos_[rank].process, rank_infos_[rank].host);
}

}  // namespace troupe::gpu
