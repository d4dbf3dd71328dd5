#pragma once

namespace troupe::cli {

/// For a run's `stop_requested`. Until the first call, while there is nothing to save, Ctrl-C and SIGTERM end
/// the process. From then on they only make this true, though a second Ctrl-C still ends it.
[[nodiscard]] bool stop_signalled();

/// If one of them came, ends the process by it, so that a shell or a scheduler sees why it ended.
void end_if_stop_signalled();

}  // namespace troupe::cli
