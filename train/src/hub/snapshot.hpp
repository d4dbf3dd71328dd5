#pragma once

#include <troupe/train/hub.hpp>

#include "hub/names.hpp"
#include "hub/settings.hpp"

namespace troupe::train::hub {

/// `download_model`, with settings that need not come from the environment.
///
/// HUB-4 (stays in the cache): no name that the user or the hub gives leads to a write outside the cache.
/// HUB-5 (the ref moves last): a branch's ref moves only when its new snapshot is whole, so a broken update
/// leaves the older one usable offline.
[[nodiscard]] std::filesystem::path find_snapshot(const ModelName& name, const HubSettings& settings,
                                                  const HubOptions& options);

}  // namespace troupe::train::hub
