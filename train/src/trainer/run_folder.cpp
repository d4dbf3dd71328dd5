#include "trainer/run_folder.hpp"

#include <troupe/datasets/files.hpp>

#include "files/metrics_lines.hpp"
#include "files/output_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <fstream>
#include <vector>

namespace troupe::train {

bool RunFolder::holds_a_run() const { return exists(metrics()) || exists(model()) || checkpoints().any(); }

bool RunFolder::owns(const std::filesystem::path& file) const {
  std::error_code unreadable;
  const std::filesystem::path inside = relative(file, path_, unreadable);
  const std::string top = inside.empty() ? "" : *inside.begin();
  return top.starts_with("metrics.jsonl") || top == "checkpoints" || top == "tensorboard" || top == "model" ||
         top == "model.new";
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
  checkpoints().discard_after(step);
  if (!exists(metrics())) return;
  std::string kept;
  std::ifstream lines{metrics()};
  if (!lines) throw_errno("cannot read " + metrics().string());
  for (std::string line; std::getline(lines, line);) {
    const std::optional<std::uint64_t> own_step = step_of_metrics_line(line);
    if (own_step && *own_step <= step) kept += line + "\n";
  }
  write_atomically(metrics(), kept);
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
