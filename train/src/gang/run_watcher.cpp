#include "gang/run_watcher.hpp"

#include <algorithm>
#include <optional>
#include <set>

namespace troupe::train {
namespace {

class RunWatcher {
 public:
  RunWatcher(std::vector<Stream<Metrics>>& runs, const Gang::OnReport& on_report)
      : runs_{runs}, on_report_{on_report} {
    for (std::size_t rank = 0; rank < runs.size(); ++rank) running_.insert(rank);
  }

  void watch(const std::function<void()>& meanwhile) {
    while (!running_.empty() && std::chrono::steady_clock::now() < give_up_) {
      meanwhile();
      if (advance(*running_.begin(), poll_interval)) continue;
      // That rank may be waiting for one that has failed.
      for (const std::size_t rank : std::set{running_}) advance(rank, {});
    }
    if (peer_lost_) peer_lost_->raise();
  }

 private:
  static constexpr std::chrono::milliseconds poll_interval{50};
  /// How long the other ranks get to say what went wrong, once one has lost touch with them.
  static constexpr std::chrono::seconds time_to_explain{3};

  /// Takes a rank's next report, or notes its end. Returns false if neither came in time.
  bool advance(std::size_t rank, Duration timeout) {
    std::optional<Metrics> report;
    try {
      report = runs_[rank].next(timeout);
    } catch (const Timeout&) {
      return false;
    } catch (const Error& error) {
      const Error prefixed = with_rank_prefix(rank, error);
      // One failure makes every other rank fail with PeerLost, so any other error is nearer the cause.
      if (error.code() != ErrorCode::PeerLost) prefixed.raise();
      if (!peer_lost_) peer_lost_ = prefixed;
      give_up_ = std::min(give_up_, std::chrono::steady_clock::now() + time_to_explain);
    }
    if (!report) running_.erase(rank);
    if (report && on_report_) on_report_(*report);
    return true;
  }

  std::vector<Stream<Metrics>>& runs_;
  const Gang::OnReport& on_report_;
  std::set<std::size_t> running_;
  std::optional<Error> peer_lost_;
  std::chrono::steady_clock::time_point give_up_ = std::chrono::steady_clock::time_point::max();
};

}  // namespace

void watch_runs(std::vector<Stream<Metrics>>& runs, const Gang::OnReport& on_report,
                const std::function<void()>& meanwhile) {
  RunWatcher{runs, on_report}.watch(meanwhile);
}

Error with_rank_prefix(std::size_t rank, const Error& error) {
  return {error.code(), "rank " + std::to_string(rank) + ": " + error.what()};
}

}  // namespace troupe::train
