#include "doctor.hpp"

#include <troupe/gpu/cuda.hpp>
#include <troupe/runtime/error.hpp>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "machine_check.hpp"

namespace troupe::cli {
namespace {

using gpu::Finding;
using gpu::Verdict;

constexpr const char* doctor_usage = R"(Usage: troupe doctor [--json]

Checks this machine's CPU, memory, shared memory, GPUs, driver and CUDA libraries, and says what to do
about each problem. The exit status is 1 if there is a GPU that Troupe cannot use, or if no cluster
can run here. A machine without a GPU is fine.

Options:
  -h,--help                   Print this help message and exit
  --json                      Print one JSON object
)";

std::vector<Finding> all_findings(const Machine& machine, const gpu::CudaStatus& cuda) {
  std::vector<Finding> findings = judge_machine(machine);
  const gpu::Inventory& inventory = cuda.inventory;
  if (inventory.gpus.empty()) {
    findings.push_back({"GPUs", Verdict::Warning, inventory.why_empty,
                        "Nothing, if the CPU will do. Otherwise see that nvidia-smi lists a GPU, and that "
                        "CUDA_VISIBLE_DEVICES does not hide it."});
  }
  for (const gpu::GpuInfo& gpu : inventory.gpus) {
    findings.push_back(
        {"GPUs", Verdict::Ok,
         fmt::format("{}: {}, {} free of {}, {}", gpu.index, gpu.name, in_gibibytes(gpu.free_memory_bytes),
                     in_gibibytes(gpu.memory_bytes), gpu.uuid),
         ""});
  }
  for (const std::string& sentence : inventory.left_out) {
    findings.push_back(
        {"GPUs", Verdict::Warning, sentence, "Compare `nvidia-smi -L` with CUDA_VISIBLE_DEVICES."});
  }
  if (cuda.build) {
    findings.push_back({"CUDA module", Verdict::Ok, cuda.module, ""});
  } else {
    findings.push_back({"CUDA module", inventory.gpus.empty() ? Verdict::Warning : Verdict::Error,
                        cuda.module, "To use GPUs, build Troupe where a CUDA toolkit is installed."});
  }
  findings.insert(findings.end(), cuda.findings.begin(), cuda.findings.end());
  return findings;
}

void print_findings(const std::vector<Finding>& findings, const gpu::CudaStatus& cuda) {
  for (const Finding& finding : findings) {
    fmt::print("{:<9}{:<15}{}\n", to_string(finding.verdict), finding.subject, finding.detail);
    if (!finding.remedy.empty()) fmt::print("{:<24}Remedy: {}\n", "", finding.remedy);
  }
  fmt::print("\n{}\n",
             cuda.why_unusable.empty() ? "Troupe can use the GPUs here." : "Troupe can use no GPU here.");
}

nlohmann::ordered_json version_or_null(const std::optional<gpu::Version>& version) {
  return version ? nlohmann::ordered_json(to_string(*version)) : nullptr;
}

nlohmann::ordered_json doctor_report(const Machine& machine, const gpu::CudaStatus& cuda,
                                     const std::vector<Finding>& findings) {
  using Json = nlohmann::ordered_json;
  Json report{{"cpu", {{"cores", machine.cores}, {"features", machine.cpu_features}}},
              {"memory",
               {{"total_bytes", machine.memory_bytes}, {"available_bytes", machine.available_memory_bytes}}},
              {"shared_memory", {{"total_bytes", machine.shm_bytes}, {"free_bytes", machine.free_shm_bytes}}},
              {"gpus", Json::array()},
              {"cuda_usable", cuda.why_unusable.empty()},
              {"driver", nullptr},
              {"libraries", Json::array()},
              {"checks", Json::array()}};
  for (const gpu::GpuInfo& gpu : cuda.inventory.gpus) {
    report["gpus"].push_back({{"index", gpu.index},
                              {"uuid", gpu.uuid},
                              {"name", gpu.name},
                              {"compute_capability", to_string(gpu.compute_capability)},
                              {"memory_bytes", gpu.memory_bytes},
                              {"free_memory_bytes", gpu.free_memory_bytes}});
  }
  if (cuda.inventory.driver_cuda) {
    report["driver"] = {{"release", cuda.inventory.driver_release},
                        {"cuda", to_string(*cuda.inventory.driver_cuda)}};
  }
  for (const gpu::LibraryUse& library : cuda.build.value_or(gpu::CudaBuild{}).libraries) {
    report["libraries"].push_back({{"name", library.name},
                                   {"built", version_or_null(library.built)},
                                   {"loaded", version_or_null(library.loaded)}});
  }
  for (const Finding& finding : findings) {
    report["checks"].push_back({{"subject", finding.subject},
                                {"verdict", to_string(finding.verdict)},
                                {"detail", finding.detail},
                                {"remedy", finding.remedy}});
  }
  return report;
}

}  // namespace

int doctor(Arguments arguments) {
  bool json = false;
  for (const std::string_view argument : arguments.subspan(1)) {
    if (argument == "--help" || argument == "-h") {
      fmt::print("{}", doctor_usage);
      return 0;
    }
    if (argument != "--json")
      throw InvalidArgument{fmt::format("doctor takes only --json, not \"{}\"", argument)};
    json = true;
  }
  if (stops_after_parsing()) return 0;

  const Machine machine = examine_machine();
  const gpu::CudaStatus cuda = gpu::examine_cuda();
  const std::vector<Finding> findings = all_findings(machine, cuda);
  if (json) {
    // A path or a variable's value may not be UTF-8.
    fmt::print(
        "{}\n",
        doctor_report(machine, cuda, findings).dump(2, ' ', false, nlohmann::json::error_handler_t::replace));
  } else {
    print_findings(findings, cuda);
  }
  const bool gpu_is_wasted = !cuda.inventory.gpus.empty() && !cuda.why_unusable.empty();
  return gpu_is_wasted || !machine.refused_calls.empty() ? exit_failure : 0;
}

}  // namespace troupe::cli
