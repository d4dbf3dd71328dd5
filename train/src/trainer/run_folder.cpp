#include "trainer/run_folder.hpp"

#include <troupe/datasets/files.hpp>

#include "checkpoint/manifest.hpp"
#include "files/json.hpp"
#include "files/output_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <charconv>
#include <fstream>
#include <set>
#include <vector>

namespace troupe::train {
namespace {

constexpr std::string_view step_prefix = "step-";
constexpr int metrics_version = 1;

std::set<std::uint64_t> checkpoint_steps(const RunFolder& run) {
  std::set<std::uint64_t> steps;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator{run.path() / "checkpoints", absent}) {
    const std::string name = entry.path().filename();
    std::uint64_t step = 0;
    if (name.starts_with(step_prefix))
      std::from_chars(name.data() + step_prefix.size(), name.data() + name.size(), step);
    if (step != 0 && entry.path() == run.checkpoint(step) && entry.is_directory()) steps.insert(step);
  }
  return steps;
}

bool is_complete(const std::filesystem::path& checkpoint) { return exists(checkpoint / Manifest::file_name); }

}  // namespace

std::filesystem::path RunFolder::checkpoint(std::uint64_t step) const {
  return path_ / "checkpoints" / (std::string{step_prefix} + std::to_string(step));
}

bool RunFolder::holds_a_run() const {
  return exists(metrics()) || exists(model()) || !checkpoint_steps(*this).empty();
}

std::optional<std::uint64_t> RunFolder::newest_checkpoint() const {
  std::optional<std::uint64_t> newest;
  for (const std::uint64_t step : checkpoint_steps(*this)) {
    if (is_complete(checkpoint(step))) newest = step;
  }
  return newest;
}

void RunFolder::require_own_checkpoints() const {
  for (const std::uint64_t step : checkpoint_steps(*this)) {
    if (is_complete(checkpoint(step))) continue;
    for (const auto& entry : std::filesystem::directory_iterator{checkpoint(step)}) {
      const std::string name = entry.path().filename();
      if (name.find("shard-") != std::string::npos || name.find(Manifest::file_name) != std::string::npos)
        continue;
      throw AlreadyExists{entry.path().string() +
                          " is not Troupe's, and resuming would remove it; move it, or choose " +
                          "another run.output"};
    }
  }
}

void RunFolder::replace_model(const std::function<void(const std::filesystem::path&)>& save) const {
  const std::filesystem::path fresh = exists(model()) ? path_ / "model.new" : model();
  remove_all(fresh);
  save(fresh);
  if (fresh == model()) return;
  for (const auto& entry : std::vector(std::filesystem::directory_iterator{fresh}, {})) {
    rename(entry.path(), model() / entry.path().filename());
  }
  remove(fresh);
}

void RunFolder::rewind_to(std::uint64_t step) const {
  for (const std::uint64_t later : checkpoint_steps(*this)) {
    if (later > step) remove_all(checkpoint(later));
  }
  if (!exists(metrics())) return;
  std::string kept;
  std::ifstream lines{metrics()};
  if (!lines) throw_errno("cannot read " + metrics().string());
  for (std::string line; std::getline(lines, line);) {
    const Json record =
        Json::parse(line, nullptr, /*allow_exceptions=*/false);  // A crash may have cut it short.
    if (record.contains("step") && record["step"].is_number_unsigned() && record["step"] <= step)
      kept += line + "\n";
  }
  write_atomically(metrics(), kept);
}

void RunFolder::keep_newest_checkpoints(std::size_t count) const {
  const std::set<std::uint64_t> steps = checkpoint_steps(*this);
  std::size_t kept = 0;
  for (const std::uint64_t step : std::vector(steps.rbegin(), steps.rend())) {
    if (kept < count && is_complete(checkpoint(step))) {
      ++kept;
    } else {
      remove(checkpoint(step) / Manifest::file_name);  // First, for CHECKPOINT-1.
      remove_all(checkpoint(step));
    }
  }
}

std::string metrics_line(const Metrics& metrics) {
  nlohmann::ordered_json line{{"step", static_cast<std::uint64_t>(metrics.at("step"))},
                              {"loss", metrics.at("loss")}};
  for (const auto& [name, value] : metrics) line.emplace(name, value);
  line["version"] = metrics_version;
  return line.dump() + "\n";
}

FolderLock::FolderLock(std::filesystem::path folder)
    : folder_{std::move(folder)}, made_{access(folder_.c_str(), F_OK) != 0} {
  make_folder(folder_);
  if (access(folder_.c_str(), W_OK) != 0) throw_errno("cannot write to " + folder_.string());
  descriptor_ = open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor_ < 0) throw_errno("cannot open " + folder_.string());
  // A file system that has no locks gives another error, and the run goes ahead without one.
  if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    close(descriptor_);
    throw AlreadyExists{"another run is writing to " + folder_.string()};
  }
}

FolderLock::~FolderLock() {
  if (made_) rmdir(folder_.c_str());
  close(descriptor_);
}

}  // namespace troupe::train
