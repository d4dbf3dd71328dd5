#include <troupe/gpu/nccl_settings.hpp>

#include <fmt/core.h>
#include <pwd.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "number_variable.hpp"

namespace troupe::gpu {
namespace {

/// NCCL takes all that stands before a line's first "=" as the name, and all the rest as the value.
bool file_sets(const std::string& file, const std::string& name, const Warn& warn) {
  std::ifstream lines{file};
  std::size_t number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    const std::size_t start = line.find(name);
    if (start == std::string::npos || line.find_first_of("#=") < start) continue;
    const std::size_t sign = line.find_first_not_of(" \t", start + name.size());
    if (sign == std::string::npos || line[sign] != '=') continue;
    const bool is_read = line.starts_with(name + "=");
    if (!is_read || line.find_first_of(" \t\r\"'") != std::string::npos) {
      warn(
          fmt::format("NCCL {} line {} of {}. Write {}=VALUE and no more: no spaces, quotes, byte-order mark "
                      "or Windows line end.",
                      is_read ? "may misread" : "ignores", number, file, name));
    }
    if (is_read) return true;
  }
  return false;
}

}  // namespace

std::vector<std::string> nccl_config_files() {
  std::vector<std::string> files;
  if (const char* chosen = std::getenv("NCCL_CONF_FILE"); chosen && *chosen != '\0') {
    files.emplace_back(chosen);
  } else if (const passwd* user = getpwuid(getuid())) {  // NCCL does not look at HOME.
    files.push_back(std::string{user->pw_dir} + "/.nccl.conf");
  }
  files.emplace_back("/etc/nccl.conf");
  return files;
}

void set_nccl_default(const std::string& name, const std::function<std::string()>& value, const Warn& warn) {
  if (std::getenv(name.c_str()) != nullptr) return;
  for (const std::string& file : nccl_config_files()) {
    if (file_sets(file, name, warn)) return;
  }
  setenv(name.c_str(), value().c_str(), 1);
}

std::size_t ranks_per_gpu() { return read_number_variable("TROUPE_TEST_RANKS_PER_GPU", 8).value_or(1); }

}  // namespace troupe::gpu
