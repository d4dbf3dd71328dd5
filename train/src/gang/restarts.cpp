#include <troupe/train/gang.hpp>

#include <fmt/core.h>

#include <algorithm>

namespace troupe::train {
namespace {

/// A node's workers may die a moment before it does, and a new gang should not land on it.
constexpr std::chrono::milliseconds time_to_settle{300};

std::ptrdiff_t dead_nodes(const Context& context) {
  return std::ranges::count(context.nodes(), false, &NodeInfo::alive);
}

bool is_worker_loss(ErrorCode code) {
  return code == ErrorCode::ActorDied || code == ErrorCode::WorkerDied || code == ErrorCode::PeerLost ||
         code == ErrorCode::ObjectLost || code == ErrorCode::OwnerDied || code == ErrorCode::DeviceLost;
}

}  // namespace

void with_restarts(const Context& context, const GangOptions& gang, const RestartOptions& restarts,
                   const std::function<void(Gang&)>& attempt) {
  for (std::size_t done = 0;; ++done) {
    const std::ptrdiff_t dead_before = dead_nodes(context);
    std::string cause;
    try {
      Gang ranks{context, gang};
      attempt(ranks);
      return;
    } catch (const Error& error) {
      // Work that was tied to a node has nowhere to go once that is dead.
      const bool stranded = error.code() == ErrorCode::Unschedulable && dead_nodes(context) > dead_before;
      if (!is_worker_loss(error.code()) && !stranded) throw;
      if (restarts.max_restarts == 0 || (gang.stop_requested && gang.stop_requested())) throw;
      if (done == restarts.max_restarts) {
        Error{error.code(), fmt::format("max_restarts is {}, and no restart is left: {}", done, error.what())}
            .raise();
      }
      cause = error.what();
    }
    const std::string sentence = fmt::format("Restarting the gang ({} of at most {}) after a loss: {}",
                                             done + 1, restarts.max_restarts, cause);
    if (restarts.on_restart) {
      restarts.on_restart(sentence);
    } else {
      context.warn(sentence);
    }
    context.sleep(time_to_settle);
  }
}

}  // namespace troupe::train
