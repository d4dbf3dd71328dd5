#pragma once

#include "files.hpp"

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

namespace troupe::cli {

struct JobLimits {
  static constexpr std::uint64_t unlimited = UINT64_MAX;

  std::uint64_t log_bytes = 64ULL << 20;    ///< For each job.
  std::uint64_t upload_bytes = 2ULL << 30;  ///< For all packages together.
  std::chrono::milliseconds stop_grace{3000};
  std::chrono::milliseconds backfill{10'000};  ///< For how long later jobs may pass one that waits.
  std::uint64_t ended_jobs = unlimited;
  std::uint64_t kept_folders = unlimited;  ///< On each machine.
};

struct JobSettings {
  Path folder;
  std::string address;  ///< Of the head, for jobs' programs.
  JobLimits limits;
  std::int64_t last_earlier_job = 0;       ///< Jobs up to this number were submitted to an earlier cluster.
  bool stopping = false;                   ///< The cluster is being stopped, so no job may start.
  std::vector<std::int64_t> stops_wanted;  ///< The numbers of jobs whose stop could not be written.

  /// The same for each head that is started here with this address.
  [[nodiscard]] std::string cluster_name() const {
    return "troupe-" + sha256_hex(address + folder.string()).substr(0, 8);
  }
};

}  // namespace troupe::cli
