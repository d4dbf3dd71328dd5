#include "kept_folders.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <map>

namespace troupe::cli {

void limit_kept_folders(const Path& scratch, const std::string& cluster, std::uint64_t most) {
  const std::string mark = "kept-by-" + cluster;
  const Descriptor made{open((scratch / mark).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600)};
  std::error_code ignored;
  std::multimap<std::filesystem::file_time_type, Path> kept;
  for (const Path& folder : std::filesystem::directory_iterator{scratch.parent_path(), ignored}) {
    struct stat status{};
    const bool is_own = folder.filename().string().starts_with("troupe-job-") &&
                        lstat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
                        status.st_uid == geteuid();
    if (is_own && exists(folder / mark, ignored))
      kept.emplace(last_write_time(folder / mark, ignored), folder);
  }
  while (kept.size() > most) remove_all(kept.extract(kept.begin()).mapped(), ignored);
}

}  // namespace troupe::cli
