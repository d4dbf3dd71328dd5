#include "trainer/run_folder.hpp"

#include <troupe/datasets/files.hpp>

#include "files/metrics_lines.hpp"
#include "files/output_file.hpp"
#include "files/paths.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <sstream>
#include <vector>

namespace troupe::train {

bool RunFolder::holds_a_run() const {
  return path_exists(metrics()) || path_exists(model()) || checkpoints().any();
}

bool RunFolder::owns(const std::filesystem::path& file) const {
  const std::string top = first_part_below(path_, file);
  return top.starts_with("metrics.jsonl") || top == "checkpoints" || top == "tensorboard" || top == "model" ||
         top == "model.new";
}

void RunFolder::replace_model(const std::function<void(const std::filesystem::path&)>& save) const {
  const std::filesystem::path fresh = path_exists(model()) ? path_ / "model.new" : model();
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
  if (!path_exists(metrics())) return;
  std::string kept;
  std::istringstream lines{datasets::InputFile{metrics()}.read_some(0, SIZE_MAX)};
  for (std::string line; std::getline(lines, line);) {
    const std::optional<std::uint64_t> own_step = step_of_metrics_line(line);
    if (own_step && *own_step <= step) kept += line + "\n";
  }
  write_atomically(metrics(), kept);
}

FolderLock::FolderLock(std::filesystem::path folder) : folder_{std::move(folder)} {
  if (in_object_store(folder_)) return;
  made_ = access(folder_.c_str(), F_OK) != 0;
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
  if (descriptor_ >= 0) close(descriptor_);
}

}  // namespace troupe::train
