#pragma once

#include "hub/hub_client.hpp"
#include "hub/model_cache.hpp"

namespace troupe::train::hub {

/// Brings one file of a commit into its snapshot, from the cache's blobs or else from the hub.
///
/// HUB-2 (whole or absent): a download becomes a blob only when its size and checksum are right.
/// HUB-3 (one writer): a blob is written only under its lock, so processes download it once between them.
void fetch_file(const RemoteFile& file, const std::string& commit, HubClient& client, const ModelCache& cache,
                const HubSettings& settings, Listener listener);

}  // namespace troupe::train::hub
