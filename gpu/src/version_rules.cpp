#include <troupe/gpu/version_rules.hpp>
#include <troupe/runtime/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace troupe::gpu {
namespace {

/// Patch numbers never matter.
bool is_older(const Version& version, const Version& other) {
  return std::pair{version.major, version.minor} < std::pair{other.major, other.minor};
}

Finding mismatch(std::string subject, std::string detail, std::string remedy, Mismatches mismatches) {
  const bool allowed = mismatches == Mismatches::Allow;
  if (allowed) detail += " (allowed by TROUPE_SKIP_CUDA_CHECK=1)";
  return {std::move(subject), allowed ? Verdict::Warning : Verdict::Error, std::move(detail),
          std::move(remedy)};
}

std::string upgrade_driver(const CudaBuild& build) {
  return fmt::format("Install an NVIDIA driver for CUDA {} or newer", to_string(build.toolkit));
}

Finding judge_driver(const CudaBuild& build, const Inventory& inventory, Mismatches mismatches) {
  if (!inventory.driver_cuda) {  // Then there is no GPU to refuse.
    return {"driver", Verdict::Warning,
            "none is loaded; Troupe was built with CUDA " + to_string(build.toolkit),
            upgrade_driver(build) + ", if this machine has a GPU."};
  }
  const Version& driver = *inventory.driver_cuda;
  std::string detail = fmt::format("{} supports CUDA {}; Troupe was built with CUDA {}",
                                   inventory.driver_release, to_string(driver), to_string(build.toolkit));
  if (!is_older(driver, build.toolkit)) return {"driver", Verdict::Ok, detail, ""};
  std::string remedy =
      fmt::format("{}, or rebuild Troupe with CUDA {}.", upgrade_driver(build), to_string(driver));
  if (driver.major == build.toolkit.major) return {"driver", Verdict::Warning, detail, remedy};
  return mismatch("driver", detail, remedy, mismatches);
}

Finding judge_gpu(const CudaBuild& build, const GpuInfo& gpu, bool driver_is_older, Mismatches mismatches) {
  const Version& capability = gpu.compute_capability;
  const std::string subject = fmt::format("GPU {}", gpu.index);
  const std::string detail = fmt::format("{}, compute capability {}", gpu.name, to_string(capability));
  const std::string option =
      fmt::format("-DCMAKE_CUDA_ARCHITECTURES={}{}", capability.major, capability.minor);

  const auto runs_natively = [&](const Version& code) {
    return code.major == capability.major && code.minor <= capability.minor;
  };
  if (std::ranges::any_of(build.machine_code, runs_natively)) return {subject, Verdict::Ok, detail, ""};
  if (std::ranges::none_of(build.ptx, [&](const Version& code) { return code <= capability; })) {
    return {subject, Verdict::Error, detail + "; this build has no kernels for it",
            fmt::format("Rebuild Troupe with {}.", option)};
  }
  if (!driver_is_older)
    return {subject, Verdict::Ok, detail + "; the driver compiles its kernels from PTX", ""};
  return mismatch(subject, detail + "; it needs PTX compiled, which a driver older than the build cannot do",
                  fmt::format("{}, or rebuild Troupe with {}.", upgrade_driver(build), option), mismatches);
}

Finding judge_library(const LibraryUse& library, Mismatches mismatches) {
  const std::string& name = library.name;
  const Verdict if_absent = library.without_it.empty() ? Verdict::Error : Verdict::Warning;
  const std::string loss = library.without_it.empty() ? "" : ", so " + library.without_it;
  if (!library.built) {
    return {name, if_absent, "Troupe was built without it" + loss,
            fmt::format("Install {} with its headers, and rebuild Troupe.", name)};
  }
  const Version& built = *library.built;
  const std::string remedy = fmt::format("Put {} {}.{} or a later {}.x first on LD_LIBRARY_PATH.", name,
                                         built.major, built.minor, built.major);
  if (!library.loaded) {
    return {name, if_absent,
            fmt::format("built with {}, and none loads ({}){}", to_string(built), library.location, loss),
            remedy};
  }
  const Version& loaded = *library.loaded;
  const std::string detail =
      fmt::format("built with {}, loaded {} ({})", to_string(built), to_string(loaded), library.location);
  if (loaded.major != built.major) return mismatch(name, detail, remedy, mismatches);
  if (is_older(loaded, built)) return {name, Verdict::Warning, detail, remedy};
  return {name, Verdict::Ok, detail, ""};
}

}  // namespace

std::string_view to_string(Verdict verdict) {
  if (verdict == Verdict::Ok) return "ok";
  return verdict == Verdict::Warning ? "warning" : "error";
}

Mismatches parse_skip_cuda_check(const char* value) {
  const std::string_view text = value ? value : "";
  if (text == "1") return Mismatches::Allow;
  if (text.empty() || text == "0") return Mismatches::Refuse;
  throw InvalidArgument{fmt::format("TROUPE_SKIP_CUDA_CHECK is '{}'; it must be 0 or 1", text)};
}

std::vector<Finding> judge(const CudaBuild& build, const Inventory& inventory, Mismatches mismatches) {
  std::vector<Finding> findings{judge_driver(build, inventory, mismatches)};
  const bool driver_is_older = inventory.driver_cuda && is_older(*inventory.driver_cuda, build.toolkit);
  for (const GpuInfo& gpu : inventory.gpus)
    findings.push_back(judge_gpu(build, gpu, driver_is_older, mismatches));
  for (const LibraryUse& library : build.libraries) findings.push_back(judge_library(library, mismatches));
  return findings;
}

}  // namespace troupe::gpu
