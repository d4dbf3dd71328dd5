#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace troupe::train::hub {

/// What huggingface_hub's environment variables say, and Troupe's timeouts and retries.
struct HubSettings {
  std::filesystem::path cache;  ///< Absolute.
  std::string endpoint;         ///< Without a closing slash.
  std::string token;            ///< Empty if there is none to send.
  std::string token_source;     ///< The variable or file that held it, for messages.
  std::string offline_by;       ///< The variable that forbids the network, if one does.
  std::string ca_file;
  std::string ca_folder;
  bool symlinks = true;

  /// How long the hub may be silent when asked about a model or a file, and when sending a file.
  std::chrono::milliseconds metadata_timeout{};
  std::chrono::milliseconds download_timeout{};
  /// How long another process may hold a file's lock without the file growing.
  std::chrono::milliseconds lock_timeout{};

  /// The most tries in a row that may bring nothing. The pause between them doubles each time.
  int attempts = 5;
  std::chrono::milliseconds first_pause{1000};
  std::chrono::milliseconds longest_pause{60'000};

  /// Throws InvalidArgument, naming the variable, if one is malformed. An empty variable counts as unset.
  [[nodiscard]] static HubSettings from_environment();
};

}  // namespace troupe::train::hub
