// Chooses between the cache and the hub, and completes a snapshot file by file.

#include "hub/snapshot.hpp"

#include "hub/blob_download.hpp"
#include "hub/wanted_files.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <utility>

namespace troupe::train::hub {
namespace {

/// What the cache holds of a revision.
struct CachedSnapshot {
  std::string commit;
  std::string missing;     ///< What it lacks to be usable. Empty if it is usable.
  bool complete = false;   ///< It is known to have every wanted file that its commit has.
  bool tokenizer = false;  ///< It has the tokenizer, or is known to need none.
};

std::optional<CachedSnapshot> inspect_cache(const ModelCache& cache, const std::string& revision) {
  const auto commit = cache.commit_of(revision);
  std::error_code ignored;
  if (!commit || !is_directory(cache.snapshot(*commit), ignored)) return std::nullopt;
  const std::filesystem::path folder = cache.snapshot(*commit);
  const auto has = [&](const std::string& file) { return size_on_disk(folder / file).has_value(); };
  const auto may_exist = [&](const std::string& file) { return !cache.is_marked_absent(*commit, file); };
  const auto is_cached_or_absent = [&](const std::string& file) { return has(file) || !may_exist(file); };

  const std::vector<std::string> weights = choose_weights(has);
  CachedSnapshot cached{.commit = *commit, .tokenizer = is_cached_or_absent("tokenizer.json")};
  if (weights.empty()) {
    cached.missing = has("config.json") || has("adapter_config.json") ? "its weights" : "config.json";
  } else if (weights.front() == weight_index) {
    try {
      const std::vector<std::string> shards = shards_in(folder / weight_index);
      if (const auto shard = std::ranges::find_if_not(shards, has); shard != shards.end())
        cached.missing = *shard;
    } catch (const InvalidData&) {
      cached.missing = fmt::format("a valid {}", weight_index);  // The hub may have a newer commit.
    }
  }
  cached.complete = cached.missing.empty() && std::ranges::all_of(text_files, is_cached_or_absent) &&
                    weights == choose_weights(may_exist);
  return cached;
}

/// Throws unless the listing is of a model or adapter that has safetensors weights.
std::vector<std::string> listed_weights(const ModelName& name, const Listing& listing) {
  const auto has = [&](const std::string& file) { return listing.files.contains(file); };
  std::vector<std::string> weights = choose_weights(has);
  if (!weights.empty()) return weights;
  const auto other = std::ranges::find_if(listing.files, [](const auto& file) {
    return file.first.ends_with(".gguf") || file.first.starts_with("pytorch_model") ||
           file.first == "adapter_model.bin";
  });
  const std::string hint =
      other == listing.files.end() ? "" : fmt::format("; Troupe does not read {}", printable(other->first));
  if (!has("config.json") && !has("adapter_config.json")) {
    throw Unsupported{fmt::format(
        "{} has neither config.json nor adapter_config.json, so it is not a model{}", name.text(), hint)};
  }
  throw Unsupported{fmt::format("{} has no {}{}", name.text(),
                                has("config.json") ? "model.safetensors" : "adapter_model.safetensors",
                                hint)};
}

class SnapshotFinder {
 public:
  SnapshotFinder(const ModelName& name, const HubSettings& settings, const HubOptions& options)
      : name_{name},
        settings_{&settings},
        options_{&options},
        listener_{options},
        cache_{name, settings},
        client_{name, settings, listener_} {}

  std::filesystem::path find() {
    const std::optional<CachedSnapshot> cached = inspect_cache(cache_, name_.revision);
    if (cached && cached->complete && is_hash(name_.revision)) return cache_.snapshot(cached->commit);
    if (!settings_->offline_by.empty())
      return fall_back(cached, NotFound{settings_->offline_by + " forbids asking the hub"});
    try {
      listing_ = client_.list(/*retry=*/!cached || !cached->missing.empty());
    } catch (const Cancelled&) {
      throw;
    } catch (const Error& error) {
      return fall_back(cached, error);
    }
    complete_snapshot();
    try {
      cache_.set_commit(name_.revision, listing_.commit);  // HUB-5
    } catch (const Error& error) {
      listener_.notice(
          fmt::format("This copy of {} will not be found offline: {}", name_.text(), error.what()));
    }
    return cache_.snapshot(listing_.commit);
  }

 private:
  /// A mistyped path looks like a hub name, so the message speaks of both.
  [[noreturn]] void refuse(const Error& cause, std::string_view more = "") const {
    Error{cause.code(),
          fmt::format("there is no local folder {}, and {}{}", name_.text(), cause.what(), more)}
        .raise();
  }

  [[nodiscard]] std::filesystem::path fall_back(const std::optional<CachedSnapshot>& cached,
                                                const Error& cause) const {
    const std::string root = settings_->cache;
    if (!cached && dynamic_cast<const AccessError*>(&cause) != nullptr) refuse(cause);
    if (!cached) refuse(cause, fmt::format("; the cache {} has no copy", root));
    if (!cached->missing.empty())
      refuse(cause, fmt::format("; the copy in the cache {} lacks {}", root, cached->missing));
    listener_.notice(fmt::format("Using the cached copy of {} (commit {:.7}{}), because {}", name_.text(),
                                 cached->commit, cached->tokenizer ? "" : ", without tokenizer.json",
                                 cause.what()));
    return cache_.snapshot(cached->commit);
  }

  void complete_snapshot() {
    const std::filesystem::path folder = cache_.snapshot(listing_.commit);
    std::vector<std::string> weights = listed_weights(name_, listing_);
    for (const char* file : text_files) {
      if (listing_.files.contains(file)) fetch(file);
    }
    if (weights.front() == weight_index) {
      fetch(weight_index);
      for (std::string& shard : shards_in(folder / weight_index)) {
        if (!listing_.files.contains(shard))
          throw InvalidData{
              fmt::format("{} lacks {}, which its {} lists", name_.text(), shard, weight_index)};
        weights.push_back(std::move(shard));
      }
    }
    mark_absent(text_files);
    mark_absent(weight_entry_files);
    std::erase_if(weights, [&](const std::string& file) { return is_present(file); });
    if (!weights.empty() && options_->before_weights) options_->before_weights(folder);
    for (const std::string& file : weights) fetch(file);
  }

  void mark_absent(std::span<const char* const> files) const {
    for (const char* file : files) {
      if (!listing_.files.contains(file)) cache_.mark_absent(listing_.commit, file);
    }
  }

  [[nodiscard]] bool is_present(const std::string& file) const {
    const auto size = size_on_disk(cache_.snapshot(listing_.commit) / file);
    return size && listing_.files.at(file).value_or(*size) == *size;
  }

  void fetch(const std::string& file) {
    if (is_present(file)) return;
    try {
      const RemoteFile remote = client_.describe(listing_, file);
      if (!std::exchange(announced_, true))
        listener_.notice(fmt::format("Downloading {} to {}", name_.text(), settings_->cache.string()));
      fetch_file(remote, listing_.commit, client_, cache_, *settings_, listener_);
    } catch (const Cancelled&) {
      throw;
    } catch (const AccessError& error) {
      refuse(error);
    } catch (const DiskFull& error) {
      throw DiskFull{
          fmt::format("the disk of {} is too full for {}: {}; make room, or set HF_HUB_CACHE to a "
                      "folder on another disk",
                      settings_->cache.string(), name_.text(), error.what())};
    } catch (const Error& error) {
      Error{error.code(), fmt::format("cannot download {} of {}: {}", file, name_.text(), error.what())}
          .raise();
    }
  }

  ModelName name_;
  const HubSettings* settings_;
  const HubOptions* options_;
  Listener listener_;
  ModelCache cache_;
  HubClient client_;
  Listing listing_;
  bool announced_ = false;
};

}  // namespace

std::filesystem::path find_snapshot(const ModelName& name, const HubSettings& settings,
                                    const HubOptions& options) {
  return SnapshotFinder{name, settings, options}.find();
}

}  // namespace troupe::train::hub

namespace troupe::train {

std::filesystem::path find_model(const std::string& folder_or_name, const HubOptions& options) {
  if (!is_hub_name(folder_or_name)) return folder_or_name;
  return download_model(folder_or_name, options);
}

std::filesystem::path download_model(const std::string& name, const HubOptions& options) {
  const hub::ModelName parsed = hub::ModelName::parse(name);
  return hub::find_snapshot(parsed, hub::HubSettings::from_environment(), options);
}

}  // namespace troupe::train
