#pragma once

// Models by their name on the Hugging Face Hub. The cache, the token and the environment variables are
// those of Python's huggingface_hub; docs/hub.md lists them.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace troupe::train {

/// Whether `text` has the form owner/name or owner/name@revision, and `relative_to` holds no folder called
/// owner. Anything else is a path.
[[nodiscard]] bool is_hub_name(std::string_view text, const std::filesystem::path& relative_to = ".");

/// How many bytes of one file are on disk. A resumed file starts above 0, and a damaged one goes back to 0.
struct DownloadProgress {
  std::string file;
  std::uint64_t done = 0;
  std::uint64_t total = 0;
};

/// Each function may be empty. All are called on the caller's thread, and what they throw reaches the caller.
struct HubOptions {
  /// Called often while a file arrives, and never for a file that the cache has.
  std::function<void(const DownloadProgress&)> on_progress;
  /// Gets a sentence for the user, such as that a request is being tried again.
  std::function<void(const std::string&)> on_notice;
  /// Asked about once a second or more. If it returns true, the call throws Cancelled.
  std::function<bool()> stop_requested;
  /// Gets the snapshot folder when it holds the config and tokenizer, if weights are still to be downloaded.
  /// Throw from it to refuse a model before its largest files are fetched.
  std::function<void(const std::filesystem::path&)> before_weights;
};

/// Returns a path or an s3:// URI unchanged. For a hub name, does what `download_model` does.
[[nodiscard]] std::filesystem::path find_model(const std::string& folder_or_name,
                                               const HubOptions& options = {});

/// Returns the absolute path of the snapshot folder of a model or PEFT adapter, after downloading the files
/// that the cache lacks. `name` is taken as a hub name, whatever local folders there are.
///
/// It blocks, and any number of threads and processes may call it at once. A branch is looked up at each
/// call, so call it once and give the folder to the workers. If the hub cannot be asked, a cached snapshot is
/// used, with a notice. What has arrived is kept after any failure, and the next call goes on from there.
///
/// | Throws          | If |
/// | InvalidArgument | The name or an environment variable is malformed |
/// | NotFound        | The model is missing, private or gated, or is not cached in offline mode |
/// | Unsupported     | It has no safetensors weights |
/// | IoError         | The hub cannot be reached, or the cache cannot be written |
/// | InvalidData     | What the hub sends is malformed or fails its checksum |
/// | DiskFull        | A file does not fit |
/// | Timeout         | Another process holds a file's lock and makes no progress |
[[nodiscard]] std::filesystem::path download_model(const std::string& name, const HubOptions& options = {});

}  // namespace troupe::train
