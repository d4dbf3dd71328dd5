#include "driver/node_watch.hpp"

#include "system/socket.hpp"

namespace troupe::detail {

bool NodeWatch::finds_node_frozen(Clock& clock, Links& links) {
  if (!clock.reached(next_check_)) return false;
  next_check_ = clock.now() + interval_;
  clock.wake_at(next_check_);
  if (links.has_heard_from_node()) silent_checks_ = 0;
  if (knock_ && !await_readable(knock_, Time{})) {
    links.send(store_at(links.self().node), AskStoreStats{});  // Any answer will do.
    return ++silent_checks_ >= DriverOptions::most_silent_checks;
  }
  silent_checks_ = 0;
  knock_ = Fd{};
  try {
    knock_ = knock_at(endpoint_);
  } catch (const Error&) {  // NOLINT(*-empty-catch): a dead node is noticed elsewhere.
  }
  return false;
}

}  // namespace troupe::detail
