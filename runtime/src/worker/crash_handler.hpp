#pragma once

#include "protocol/status_page.hpp"

namespace troupe::detail {

/// From now on, a fatal signal writes the stack to `page` before it ends the process. Only workers do this.
void record_crashes(StatusPage& page);

}  // namespace troupe::detail
