#include "machine_check.hpp"

#include <troupe/runtime/machine.hpp>

#include <fmt/format.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <system_error>
#include <thread>

namespace troupe::cli {
namespace {

using gpu::Finding;
using gpu::Verdict;

constexpr std::uint64_t gibibyte = std::uint64_t{1} << 30U;

/// What follows the colon on the first line of a file that starts with `key`.
std::string proc_field(const char* file, std::string_view key) {
  std::ifstream lines{file};
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(key)) return line.substr(line.find(':') + 1);
  }
  return "";
}

std::vector<std::string> vector_features() {
  const std::string flags =
      proc_field("/proc/cpuinfo", "flags") + proc_field("/proc/cpuinfo", "Features") + ' ';
  std::vector<std::string> found;
  for (const char* feature :
       {"sse4_2", "avx2", "fma", "avx512f", "avx512_bf16", "amx_bf16", "asimd", "sve"}) {
    if (flags.find(fmt::format(" {} ", feature)) != std::string::npos) found.emplace_back(feature);
  }
  return found;
}

void note_refusal(std::string& refusals, const char* call, long descriptor) {
  if (descriptor >= 0) {
    close(static_cast<int>(descriptor));
  } else {
    refusals +=
        fmt::format("{}{}: {}", refusals.empty() ? "" : "; ", call, std::generic_category().message(errno));
  }
}

/// Ok if it holds, and otherwise the verdict with the remedy.
Finding finding_unless(bool holds, Finding finding) {
  if (holds) return {finding.subject, Verdict::Ok, finding.detail, ""};
  return finding;
}

}  // namespace

Machine examine_machine() {
  const MachineLimits limits;
  Machine machine{.cores = std::thread::hardware_concurrency(),
                  .cpu_features = vector_features(),
                  .memory_bytes = limits.total_memory(),
                  .available_memory_bytes = limits.available_memory()};
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0)
    machine.cores = CPU_COUNT(&allowed);
  if (struct statvfs shm{}; statvfs("/dev/shm", &shm) == 0) {
    machine.shm_bytes = shm.f_blocks * shm.f_frsize;
    machine.free_shm_bytes = shm.f_bavail * shm.f_frsize;
  }
  note_refusal(machine.refused_calls, "memfd_create", memfd_create("troupe-doctor", MFD_CLOEXEC));
  note_refusal(machine.refused_calls, "pidfd_open", syscall(SYS_pidfd_open, getpid(), 0));
  return machine;
}

std::vector<Finding> judge_machine(const Machine& machine) {
  const auto has = [&](const char* feature) {
    return std::ranges::count(machine.cpu_features, feature) != 0;
  };
  return {
      finding_unless(
          machine.refused_calls.empty(),
          {"system", Verdict::Error,
           machine.refused_calls.empty() ? "memfd_create and pidfd_open work" : machine.refused_calls,
           "Use Linux 5.3 or newer, and let the container's seccomp profile allow these calls."}),
      finding_unless(
          has("avx2") || has("asimd"),
          {"CPU", Verdict::Warning,
           fmt::format("{} cores; {}", machine.cores, fmt::join(machine.cpu_features, " ")),
           "Training is much slower without AVX2. In a virtual machine, pass the host's CPU through."}),
      finding_unless(machine.available_memory_bytes >= gibibyte,
                     {"memory", Verdict::Warning,
                      fmt::format("{} available of {}", in_gibibytes(machine.available_memory_bytes),
                                  in_gibibytes(machine.memory_bytes)),
                      "Free some memory, or raise the container's limit."}),
      finding_unless(machine.free_shm_bytes >= gibibyte / 2,
                     {"shared memory", Verdict::Warning,
                      fmt::format("{} free of {} in /dev/shm", in_gibibytes(machine.free_shm_bytes),
                                  in_gibibytes(machine.shm_bytes)),
                      "NCCL needs room there for several GPUs; with Docker, pass --shm-size=1g. Troupe's own "
                      "shared memory is limited only by memory."}),
  };
}

std::string in_gibibytes(std::uint64_t bytes) {
  return fmt::format("{:.1f} GiB", static_cast<double>(bytes) / gibibyte);
}

}  // namespace troupe::cli
