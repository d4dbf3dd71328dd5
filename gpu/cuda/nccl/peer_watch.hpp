#pragma once

#include <troupe/compute/collective.hpp>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "rank_info.hpp"

namespace troupe::gpu {

/// Notices when the process of another rank on this machine ends. NCCL does not: over NVLink or shared
/// memory, it waits for a dead rank for ever.
class PeerWatch {
 public:
  PeerWatch(std::vector<RankInfo> rank_infos, compute::Rank own);
  PeerWatch(const PeerWatch&) = delete;
  PeerWatch& operator=(const PeerWatch&) = delete;
  ~PeerWatch();

  struct Death {
    std::string ranks;  ///< Such as "rank 2 (process 41 on ada)".
    std::chrono::steady_clock::time_point noticed;
  };

  /// The first death that was noticed, since later ones are likely to follow from it. Does not block.
  [[nodiscard]] const std::optional<Death>& first_death();

  /// Does not block. Like the other const methods, it is callable from any thread at any time.
  [[nodiscard]] bool any_has_ended() const;

  [[nodiscard]] bool can_watch_any() const { return !watched_.empty(); }

  /// Who may be at fault when no death was noticed: the other rank, or "another rank".
  [[nodiscard]] std::string suspects() const;

 private:
  struct Watched {
    std::size_t rank;
    int pidfd;  ///< Negative if the process had ended already.

    [[nodiscard]] bool has_ended() const;
  };

  [[nodiscard]] std::string describe(std::size_t rank) const;

  std::vector<RankInfo> rank_infos_;
  compute::Rank own_;
  std::vector<Watched> watched_;
  std::optional<Death> first_death_;
};

}  // namespace troupe::gpu
