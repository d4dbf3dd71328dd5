#include "gang/marker_file.hpp"

#include "files/output_file.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <random>

namespace troupe::train {

MarkerFile::MarkerFile(const std::filesystem::path& folder)
    : made_folder_{!in_object_store(folder) && access(folder.c_str(), F_OK) != 0} {
  std::random_device entropy;
  file_ = folder / fmt::format(".troupe-mark-{:08x}{:08x}", entropy(), entropy());
  make_folder(folder);
  OutputFile{file_}.share();
}

MarkerFile::~MarkerFile() {
  try {
    remove_path(file_);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a marker that stays does no harm.
  }
  if (made_folder_) rmdir(file_.parent_path().c_str());
}

bool MarkerFile::is_visible(const Context& context, const std::filesystem::path& file) {
  if (in_object_store(file)) {
    if (!path_exists(file)) return false;
    OutputFile{file}.share();  // Throws, with the reason, if this process may not write.
    return true;
  }
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds{3};
  while (access(file.c_str(), F_OK) != 0) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    // Listing a folder makes NFS ask again for what it remembers as missing.
    std::error_code ignored;
    for (const auto& folder : {file.parent_path().parent_path(), file.parent_path()}) {
      const std::filesystem::directory_iterator listing{folder, ignored};
    }
    context.sleep(std::chrono::milliseconds{100});
  }
  return access(file.parent_path().c_str(), W_OK) == 0;
}

}  // namespace troupe::train
