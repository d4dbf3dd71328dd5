#include "driver/node_watch.hpp"

#include "system/socket.hpp"

namespace troupe::detail {

bool NodeWatch::finds_node_frozen(Clock& clock, ProcessTransport& transport) {
  if (!clock.reached(next_check_)) return false;
  next_check_ = clock.now() + interval_;
  clock.wake_at(next_check_);
  if (transport.has_heard_from_node()) silent_checks_ = 0;
  if (probe_ && !await_readable(probe_, Time{})) {
    transport.send(store_at(transport.self().node), AskStoreStats{});  // Any answer will do.
    return ++silent_checks_ >= DriverOptions::max_silent_checks;
  }
  silent_checks_ = 0;
  probe_ = Fd{};
  try {
    probe_ = probe_node(endpoint_);
  } catch (const Error&) {  // NOLINT(*-empty-catch): a dead node is noticed elsewhere.
  }
  return false;
}

}  // namespace troupe::detail
