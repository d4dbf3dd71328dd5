// A libnvidia-ml.so.1 for tests. STAND_IN_GPUS has a letter for each GPU of the made-up machine:
// 'h' for one that works, 'a' for an Ampere that does, 'b' for one whose memory is mostly taken, 'p' for one
// without peer access, and 'x' for one that is lost. Unset, the driver is not loaded.

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>
#include <string_view>

namespace {

constexpr int nvml_uninitialized = 1;
constexpr int nvml_invalid_argument = 2;
constexpr int nvml_driver_not_loaded = 9;
constexpr int nvml_gpu_is_lost = 15;

int nvml_users = 0;
char nvml_handles[16];

std::string_view made_up_gpus() {
  const char* letters = std::getenv("STAND_IN_GPUS");
  return letters ? letters : "";
}

int nvml_status() { return nvml_users > 0 ? 0 : nvml_uninitialized; }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int nvmlInit_v2() {
  if (std::getenv("STAND_IN_GPUS") == nullptr) return nvml_driver_not_loaded;
  ++nvml_users;
  return 0;
}

int nvmlShutdown() {
  if (nvml_users-- == 0) std::abort();
  return 0;
}

const char* nvmlErrorString(int status) {
  if (status == nvml_driver_not_loaded) return "Driver Not Loaded";
  return status == nvml_gpu_is_lost ? "GPU is lost" : "Unknown Error";
}

int nvmlSystemGetDriverVersion(char* text, unsigned size) {
  std::snprintf(text, size, "999.1");
  return nvml_status();
}

int nvmlSystemGetCudaDriverVersion(int* code) {
  const char* chosen = std::getenv("STAND_IN_DRIVER_CUDA");
  *code = chosen ? std::atoi(chosen) : 99000;
  return nvml_status();
}

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = made_up_gpus().size();
  return nvml_status();
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void** gpu) {
  if (index >= made_up_gpus().size() || index >= sizeof nvml_handles) return nvml_invalid_argument;
  *gpu = &nvml_handles[index];
  return made_up_gpus()[index] == 'x' ? nvml_gpu_is_lost : nvml_status();
}

int nvmlDeviceGetUUID(void* gpu, char* text, unsigned size) {
  std::snprintf(text, size, "GPU-%02tx000000-0000-0000-0000-000000000000",
                static_cast<char*>(gpu) - nvml_handles);
  return nvml_status();
}

int nvmlDeviceGetName(void* /*gpu*/, char* text, unsigned size) {
  std::snprintf(text, size, "Made-up GPU");
  return nvml_status();
}

int nvmlDeviceGetCudaComputeCapability(void* gpu, int* major, int* minor) {
  *major = made_up_gpus().at(static_cast<char*>(gpu) - nvml_handles) == 'a' ? 8 : 9;
  *minor = 0;
  return nvml_status();
}

int nvmlDeviceGetP2PStatus(void* from, void* to, int /*capability*/, int* status) {
  constexpr int not_supported = 5;
  const auto lacks_it = [](void* gpu) {
    return made_up_gpus()[static_cast<char*>(gpu) - nvml_handles] == 'p';
  };
  *status = lacks_it(from) || lacks_it(to) ? not_supported : 0;
  return nvml_status();
}

int nvmlDeviceGetMemoryInfo(void* gpu, unsigned long long* total_free_used) {
  total_free_used[0] = 80ULL << 30U;
  total_free_used[1] = (made_up_gpus()[static_cast<char*>(gpu) - nvml_handles] == 'b' ? 1ULL : 79ULL) << 30U;
  total_free_used[2] = total_free_used[0] - total_free_used[1];
  return nvml_status();
}

int nvmlDeviceGetHandleByUUID(const char* uuid, void** gpu) {
  return nvmlDeviceGetHandleByIndex_v2(std::strtoul(std::string{uuid}.substr(4, 2).c_str(), nullptr, 16),
                                       gpu);
}

int nvmlDeviceGetUtilizationRates(void* gpu, unsigned* gpu_and_memory) {
  gpu_and_memory[0] = made_up_gpus()[static_cast<char*>(gpu) - nvml_handles] == 'b' ? 97 : 0;
  gpu_and_memory[1] = 0;
  return nvml_status();
}

/// The one process on a GPU holds 512 MiB, and has its pid in the file STAND_IN_GPU_USER.
int nvmlDeviceGetComputeRunningProcesses_v3(void* /*gpu*/, unsigned* count,
                                            unsigned long long* pid_and_bytes) {
  const char* file = std::getenv("STAND_IN_GPU_USER");
  *count = file != nullptr && std::ifstream{file} >> pid_and_bytes[0] ? 1 : 0;
  pid_and_bytes[1] = 512ULL << 20U;
  return nvml_status();
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
