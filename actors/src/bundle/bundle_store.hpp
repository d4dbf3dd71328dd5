#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <map>
#include <string>

#include "protocol/environment.hpp"

namespace troupe::detail {

/// The files of a standalone cluster's node, named by content hash. The head's bundle store takes them from
/// drivers; the others fetch from it when a job first needs a worker, and lay them out as the job's bundle.
class BundleStoreActor final : public Receiver {
 public:
  /// Files that no live job uses are removed, oldest first, past this size.
  static constexpr std::uint64_t default_spare_bytes = std::uint64_t{4} << 30U;

  /// `scratch` is for unfinished files and laid-out bundles, on the same file system as `files`.
  BundleStoreActor(Transport& transport, std::filesystem::path files, std::filesystem::path scratch,
                   std::uint64_t spare_bytes = default_spare_bytes);

  void on_frame(const Frame& frame) override;

  void on(Address from, const OfferFiles& message);
  void on(Address from, const PutFile& message);
  void on(Address from, const ReadFile& message);
  void on(Address from, const FileChunk& message);
  void on(Address from, JobStarted message);
  void on(Address from, const JobEnded& message);
  void on(Address from, const PrepareBundle& message);

 private:
  [[nodiscard]] std::filesystem::path path_of(const BundleFile& file) const;
  [[nodiscard]] std::filesystem::path folder_of(JobId job) const;
  [[nodiscard]] bool has(const BundleFile& file) const;
  /// Returns whether the file is whole now.
  bool store_chunk(Address sender, const BundleFile& file, std::uint64_t offset, std::string_view bytes);
  void prepare_next();
  void lay_out(JobId job);
  void finish_preparing(std::optional<Failure> failure);
  void trim();

  Transport& transport_;
  std::filesystem::path files_;
  std::filesystem::path scratch_;
  std::uint64_t spare_bytes_;
  std::map<JobId, Bundle> bundles_;
  std::deque<JobId> preparing_;  ///< The first is being fetched.
  std::size_t next_file_ = 0;
};

}  // namespace troupe::detail
