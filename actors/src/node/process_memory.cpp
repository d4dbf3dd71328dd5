#include "node/process_memory.hpp"

#include <fmt/core.h>
#include <linux/kcmp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>
#include <string>
#include <vector>

#include "system/kernel_files.hpp"

namespace troupe::detail {
namespace {

/// Less than this is not worth telling from the object store.
constexpr std::uint64_t min_shared_memory = std::uint64_t{4} << 20U;

std::string process_file(int pid, std::string_view name) {
  return read_kernel_file(fmt::format("/proc/{}/{}", pid, name));
}

/// The worker, and those of its descendants that are killed with it.
std::vector<int> processes_of(int worker) {
  // Between vfork and exec a child has its parent's very memory.
  return process_tree(worker, [worker](int parent, int child) {
    return getpgid(child) == worker && syscall(SYS_kcmp, parent, child, KCMP_VM, 0, 0) != 0;
  });
}

/// For a line of /proc/PID/maps: whether that is shared memory, except for the store and Troupe's small
/// rings.
bool is_counted_shared_memory(std::string_view mapping) {
  const std::string_view path = mapping.substr(std::min(mapping.find_first_of("/["), mapping.size()));
  if (path.starts_with("/memfd:")) {
    return !path.starts_with("/memfd:troupe-store") && !path.starts_with("/memfd:troupe-status") &&
           !path.starts_with("/memfd:troupe-ring");
  }
  return path.starts_with("/dev/zero") || path.starts_with("/dev/shm/") || path.starts_with("/SYSV") ||
         path.starts_with("[anon_shmem:");
}

struct ResidentMemory {
  std::uint64_t anonymous = 0;
  std::uint64_t shared = 0;  ///< With the store's pages; or 0, if the process maps nothing else.
};

ResidentMemory resident_memory(int pid) {
  const std::string status = process_file(pid, "status");
  ResidentMemory memory{.anonymous = number_after(status, "RssAnon:").value_or(0)};
  const std::uint64_t shared = number_after(status, "RssShmem:").value_or(0);
  if (shared < min_shared_memory) return memory;
  const std::string maps = process_file(pid, "maps");
  for (std::string_view rest = maps; !rest.empty() && memory.shared == 0;) {
    if (is_counted_shared_memory(take_until(rest, '\n'))) memory.shared = shared;
  }
  return memory;
}

/// Nothing if the process does not let its pages be seen.
std::optional<std::uint64_t> proportional_memory(int pid) {
  const std::string mappings = process_file(pid, "smaps");
  if (mappings.empty()) return std::nullopt;
  return proportional_memory_in(mappings);
}

}  // namespace

std::uint64_t proportional_memory_in(std::string_view smaps) {
  std::uint64_t bytes = 0;
  std::uint64_t share = 0;
  bool is_shared_memory = false;
  // Each mapping has a line as in `maps`, and then lines that start with a capital letter.
  for (std::string_view rest = smaps; !rest.empty();) {
    const std::string_view line = take_until(rest, '\n');
    if (line.starts_with("Pss:")) {
      share = number_after(line, "Pss:").value_or(0);
    } else if (line.starts_with("Anonymous:")) {
      bytes += is_shared_memory ? share : std::min(share, number_after(line, "Anonymous:").value_or(0));
    } else if (!line.empty() && (line.front() < 'A' || line.front() > 'Z')) {
      is_shared_memory = is_counted_shared_memory(line);
    }
  }
  return bytes;
}

std::vector<int> process_tree(int root, const std::function<bool(int parent, int child)>& includes) {
  std::vector<int> found{root};
  for (std::size_t i = 0; i < found.size(); ++i) {
    std::error_code gone;
    for (std::filesystem::directory_iterator thread{fmt::format("/proc/{}/task", found[i]), gone};
         thread != std::filesystem::directory_iterator{}; thread.increment(gone)) {
      const std::string children = read_kernel_file(thread->path().native() + "/children");
      for (std::string_view rest = children; const auto number = leading_number(take_until(rest, ' '));) {
        const auto child = static_cast<int>(*number);
        if (!includes || includes(found[i], child)) found.push_back(child);
      }
    }
  }
  return found;
}

std::uint64_t estimate_memory(int worker) {
  std::uint64_t bytes = 0;
  for (const int pid : processes_of(worker)) {
    const ResidentMemory memory = resident_memory(pid);
    bytes += memory.anonymous + memory.shared;
  }
  return bytes;
}

std::uint64_t measure_memory(int worker) {
  const std::vector<int> processes = processes_of(worker);
  std::uint64_t bytes = 0;
  for (const int pid : processes) {
    const ResidentMemory memory = resident_memory(pid);
    const bool shares_pages = processes.size() > 1 || memory.shared > 0;
    bytes += shares_pages ? proportional_memory(pid).value_or(memory.anonymous) : memory.anonymous;
  }
  return bytes;
}

}  // namespace troupe::detail
