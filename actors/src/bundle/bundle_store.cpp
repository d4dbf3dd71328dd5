#include "bundle/bundle_store.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "system/crypto.hpp"
#include "system/posix.hpp"

namespace troupe::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t fetch_chunk_bytes = std::size_t{1} << 20U;

/// An unused file is kept at least this long, because no job uses it between its upload and its job's start.
constexpr std::chrono::minutes unused_grace{10};

template <class Work>
std::optional<Failure> failure_of(Work work) {
  try {
    work();
    return std::nullopt;
  } catch (const Error& error) {
    return Failure::of(error);
  } catch (const fs::filesystem_error& error) {
    return Failure{error.code() == std::errc::no_space_on_device ? ErrorCode::DiskFull : ErrorCode::Io,
                   error.what()};
  }
}

}  // namespace

BundleStoreActor::BundleStoreActor(Transport& transport, fs::path files, fs::path scratch,
                                   std::uint64_t spare_bytes)
    : transport_{transport},
      files_{std::move(files)},
      scratch_{std::move(scratch)},
      spare_bytes_{spare_bytes} {}

void BundleStoreActor::on_frame(const Frame& frame) { dispatch(BundleStoreInbox{}, frame, *this); }

fs::path BundleStoreActor::path_of(const BundleFile& file) const {
  if (file.hash.size() != 64 || file.hash.find_first_not_of("0123456789abcdef") != std::string::npos) {
    throw InvalidData{"the hash of " + file.path + " is not SHA-256"};
  }
  return files_ / file.hash;
}

fs::path BundleStoreActor::folder_of(JobId job) const { return scratch_ / process_id(job.driver); }

bool BundleStoreActor::has(const BundleFile& file) const {
  std::error_code missing;
  if (fs::file_size(path_of(file), missing) != file.size) return false;
  fs::last_write_time(path_of(file), fs::file_time_type::clock::now(), missing);
  return true;
}

bool BundleStoreActor::store_chunk(Address sender, const BundleFile& file, std::uint64_t offset,
                                   std::string_view bytes) {
  const fs::path partial = scratch_ / (process_id(sender) + "." + path_of(file).filename().string());
  const std::string action = "cannot store " + file.path + " in " + files_.string();
  const int flags = O_WRONLY | O_CREAT | O_CLOEXEC | (offset == 0 ? O_TRUNC : O_APPEND);
  try {
    write_all(Fd::checked(open(partial.c_str(), flags, 0700), action), bytes, action);
    if (offset + bytes.size() < file.size) return false;
    if (file_sha256_hex(partial) != file.hash)
      throw InvalidData{file.path + " changed while it was being sent"};
  } catch (const Error&) {
    unlink(partial.c_str());
    throw;
  }
  fs::rename(partial, path_of(file));
  return true;
}

void BundleStoreActor::on(Address from, const OfferFiles& message) {
  std::vector<BundleFile> missing;
  std::set<std::string> seen;
  const std::optional<Failure> failure = failure_of([&] {
    for (const BundleFile& file : message.files) {
      if (seen.insert(file.hash).second && !has(file)) missing.push_back(file);
    }
  });
  if (failure) {
    transport_.refuse(from, message.ticket, *failure);
  } else {
    transport_.answer(from, message, missing);
  }
}

void BundleStoreActor::on(Address from, const PutFile& message) {
  const auto failure = failure_of([&] { store_chunk(from, message.file, message.offset, message.bytes); });
  if (failure) {
    transport_.refuse(from, message.ticket, *failure);
  } else {
    transport_.answer(from, message, {});
  }
}

void BundleStoreActor::on(Address from, const ReadFile& message) {
  std::string bytes(std::min<std::uint64_t>(message.file.size - message.offset, fetch_chunk_bytes), '\0');
  const std::optional<Failure> failure = failure_of([&] {
    const Fd file = open_file(path_of(message.file), Access::ReadOnly);
    if (std::cmp_not_equal(pread(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(message.offset)),
                           bytes.size())) {
      throw InvalidData{"the head's copy of " + message.file.path + " is cut short"};
    }
  });
  transport_.send(bundle_store_at(from.node), FileChunk{message.file, message.offset, bytes, failure});
}

void BundleStoreActor::on(Address /*from*/, JobStarted message) {
  bundles_[message.job] = std::move(message.program.bundle);
}

void BundleStoreActor::on(Address /*from*/, const JobEnded& message) {
  bundles_.erase(message.job);
  std::error_code ignored;
  fs::remove_all(folder_of(message.job), ignored);
  failure_of([&] { trim(); });
}

void BundleStoreActor::on(Address /*from*/, const PrepareBundle& message) {
  preparing_.push_back(message.job);
  if (preparing_.size() == 1) prepare_next();
}

/// Asks the head for the next file that is missing, or finishes each bundle that lacks none.
void BundleStoreActor::prepare_next() {
  while (!preparing_.empty()) {
    const auto bundle = bundles_.find(preparing_.front());
    bool fetching = false;
    std::optional<Failure> failure = failure_of([&] {
      if (bundle == bundles_.end()) throw Disconnected{"its program has ended"};
      const std::vector<BundleFile>& files = bundle->second.files;
      while (next_file_ < files.size() && has(files[next_file_])) ++next_file_;
      fetching = next_file_ < files.size();
      if (fetching) {
        transport_.send(bundle_store_at(head_node), ReadFile{files[next_file_], 0});
      } else {
        lay_out(bundle->first);
      }
    });
    if (fetching) return;
    finish_preparing(std::move(failure));
  }
}

void BundleStoreActor::on(Address from, const FileChunk& message) {
  bool whole = true;
  std::optional<Failure> failure = message.failure;
  if (!failure)
    failure = failure_of([&] { whole = store_chunk(from, message.file, message.offset, message.bytes); });
  if (failure) finish_preparing(std::move(failure));
  if (whole) {
    prepare_next();
  } else {
    transport_.send(bundle_store_at(from.node),
                    ReadFile{message.file, message.offset + message.bytes.size()});
  }
}

void BundleStoreActor::lay_out(JobId job) {
  const Bundle& bundle = bundles_.at(job);
  const fs::path folder = folder_of(job);
  fs::remove_all(folder);
  fs::create_directories(folder / bundle.start_in);
  for (const BundleFile& file : bundle.files) {
    const fs::path relative = fs::path{file.path}.lexically_normal();
    if (relative.empty() || relative.is_absolute() || *relative.begin() == "..") {
      throw InvalidData{file.path + " lies outside its bundle"};
    }
    fs::create_directories((folder / relative).parent_path());
    // Workers may write to the working folder's files, so those are copies.
    if (*relative.begin() != "work") {
      fs::create_hard_link(path_of(file), folder / relative);
      continue;
    }
    fs::copy_file(path_of(file), folder / relative);
    if (!file.runs) fs::permissions(folder / relative, fs::perms::owner_exec, fs::perm_options::remove);
  }
}

void BundleStoreActor::finish_preparing(std::optional<Failure> failure) {
  const JobId job = preparing_.front();
  preparing_.pop_front();
  next_file_ = 0;
  if (failure)
    failure->message =
        "node " + troupe::to_string(transport_.self().node) + " cannot get the program: " + failure->message;
  transport_.send(node_at(transport_.self().node), BundleReady{job, folder_of(job), std::move(failure)});
}

void BundleStoreActor::trim() {
  std::set<std::string> in_use;
  for (const auto& [job, bundle] : bundles_) {
    for (const BundleFile& file : bundle.files) in_use.insert(file.hash);
  }
  std::multimap<fs::file_time_type, fs::directory_entry, std::greater<>> spare;
  for (const fs::directory_entry& entry : fs::directory_iterator{files_}) {
    if (entry.is_regular_file() && !in_use.contains(entry.path().filename()))
      spare.emplace(entry.last_write_time(), entry);
  }
  std::uint64_t kept = 0;
  for (const auto& [used, entry] : spare) {
    kept += entry.file_size();
    if (kept > spare_bytes_ && fs::file_time_type::clock::now() - used > unused_grace)
      fs::remove(entry.path());
  }
}

}  // namespace troupe::detail
