#include <troupe/gpu/cuda.hpp>
#include <troupe/gpu/shared_library.hpp>
#include <troupe/runtime/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "cuda_module.hpp"

namespace troupe::gpu {
namespace {

constexpr const char* module_file = "libtroupe_cuda_module.so";

/// The module lies beside a bundled program, in the library folder of a program in bin/ or
/// libexec/troupe/, or on the run path that linking Troupe::cuda gives a program.
std::string locate_module() {
  const char* chosen = std::getenv("TROUPE_CUDA_MODULE");
  if (chosen && *chosen != '\0') return chosen;
  std::error_code ignored;
  const std::filesystem::path folder = std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path();
  for (const char* relative : {".", "../" TROUPE_MODULE_DIR, "../../" TROUPE_MODULE_DIR}) {
    const std::filesystem::path file = (folder / relative / module_file).lexically_normal();
    if (std::filesystem::exists(file, ignored)) return file;
  }
  return module_file;
}

unsigned device_revision_of(const SharedLibrary& module) {
  try {
    return module.function<unsigned()>("troupe_cuda_device_revision")();
  } catch (const NotFound&) {
    return 0;
  }
}

/// Null if there is none. `location` gets its file, or the reason.
const CudaModule* load_module(std::string& location) {
  try {
    const SharedLibrary library{{locate_module()}};
    const CudaModule* loaded = library.function<const CudaModule*()>("troupe_cuda_module")();
    location = library.path();
    if (std::string_view{loaded->interface_version} != module_interface_version) {
      location += fmt::format(" has the interface of Troupe {}, and this program needs that of {}",
                              loaded->interface_version, module_interface_version);
    } else if (device_revision_of(library) < device_revision) {
      location += " is from an earlier release of Troupe than this program, which needs its own release's";
    } else {
      return loaded;
    }
  } catch (const NotFound& error) {
    location = error.what();
  }
  return nullptr;
}

std::string as_sentences(const Finding& finding) {
  return fmt::format("{}: {}. {}", finding.subject, finding.detail, finding.remedy);
}

std::string reason_against(const CudaStatus& status) {
  if (status.inventory.gpus.empty()) return status.inventory.why_empty;
  if (!status.build) {
    return fmt::format(
        "Troupe's CUDA module did not load ({}). Build Troupe where a CUDA toolkit is installed.",
        status.module);
  }
  std::string reason;
  for (const Finding& finding : status.findings) {
    if (finding.verdict == Verdict::Error) reason += (reason.empty() ? "" : " ") + as_sentences(finding);
  }
  return reason;
}

std::pair<CudaStatus, const CudaModule*> examine_with(Inventory inventory) {
  const Mismatches mismatches = parse_skip_cuda_check(std::getenv("TROUPE_SKIP_CUDA_CHECK"));
  CudaStatus status{.inventory = std::move(inventory)};
  const CudaModule* loaded = load_module(status.module);
  if (loaded) {
    status.build = loaded->describe();
    status.findings = judge(*status.build, status.inventory, mismatches);
  }
  status.why_unusable = reason_against(status);
  return {std::move(status), loaded};
}

/// The module, and its file. Throws Unsupported if it cannot use that GPU.
std::pair<std::string, const CudaModule*> module_for(const GpuInfo& gpu, Inventory inventory,
                                                     const Warn& warn) {
  inventory.gpus = {gpu};
  const auto [status, loaded] = examine_with(std::move(inventory));
  if (!loaded || !status.why_unusable.empty()) {
    throw Unsupported{fmt::format("GPU {} cannot be used. {}", gpu.index, status.why_unusable)};
  }
  for (const Finding& finding : status.findings) {
    if (finding.verdict == Verdict::Warning) warn(as_sentences(finding));
  }
  return {status.module, loaded};
}

}  // namespace

CudaStatus examine_cuda() { return examine_with(discover()).first; }

void warn_on_stderr(const std::string& sentence) { fmt::print(stderr, "warning: {}\n", sentence); }

std::unique_ptr<CudaDevice> open_cuda_device(std::size_t position, Warn warn) {
  Inventory inventory = discover();
  if (inventory.gpus.empty()) throw Unsupported{"no GPU can be used. " + inventory.why_empty};
  if (position >= inventory.gpus.size()) {
    throw InvalidArgument{
        fmt::format("there is no GPU at position {}; this process sees {}", position, inventory.gpus.size())};
  }
  const GpuInfo gpu = inventory.gpus[position];
  return module_for(gpu, std::move(inventory), warn).second->open(gpu, warn);
}

}  // namespace troupe::gpu

namespace troupe::detail {

std::unique_ptr<DeviceBackend> open_array_backend(const std::string& uuid) {
  const gpu::Inventory inventory = gpu::discover();
  const auto found = std::ranges::find(inventory.gpus, uuid, &gpu::GpuInfo::uuid);
  if (found == inventory.gpus.end())
    throw Unsupported{"this worker cannot see its GPU, " + uuid + ". " + inventory.why_empty};
  // The warnings are about libraries that device arrays do not use.
  const gpu::SharedLibrary module{{gpu::module_for(*found, inventory, [](const std::string&) {}).first}};
  return module.function<const gpu::CudaArrays*()>("troupe_cuda_arrays")()->open(*found);
}

std::uint64_t bytes_of_shape(std::span<const std::int64_t> shape, std::size_t element_bytes) {
  std::uint64_t bytes = element_bytes;
  for (const std::int64_t length : shape) {
    if (length < 0) throw InvalidArgument{fmt::format("a DeviceArray's shape has the length {}", length)};
    if (__builtin_mul_overflow(bytes, length, &bytes))
      throw LimitExceeded{"a DeviceArray's shape is past the limit of 4 GiB"};
  }
  return bytes;
}

}  // namespace troupe::detail
