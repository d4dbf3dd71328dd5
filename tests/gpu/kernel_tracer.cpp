// Records when each kernel and copy of a CUDA program ran, for scripts/gpu-check. The driver loads the
// library that CUDA_INJECTION64_PATH names. Each process writes $TROUPE_TRACE_TO.PID, with a line "START END
// NAME" for each, in nanoseconds.

#include <cupti.h>
#include <cxxabi.h>
#include <unistd.h>

#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>

namespace {

constexpr std::size_t buffer_bytes = std::size_t{4} << 20U;
constexpr std::chrono::milliseconds flush_interval{100};

std::FILE* trace_file = nullptr;

/// Newer records only add fields at the end, so these older types read them too.
template <class Record>
void write_line(const CUpti_Activity* activity, const char* name) {
  const auto* record = reinterpret_cast<const Record*>(activity);
  std::fprintf(trace_file, "%" PRIu64 " %" PRIu64 " %s\n", record->start, record->end, name);
}

void write_kernel(const CUpti_Activity* activity) {
  const char* mangled = reinterpret_cast<const CUpti_ActivityKernel9*>(activity)->name;
  char* plain = abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr);
  write_line<CUpti_ActivityKernel9>(activity, plain ? plain : mangled);
  std::free(plain);
}

void CUPTIAPI lend_buffer(std::uint8_t** buffer, std::size_t* size, std::size_t* most_records) {
  *buffer = static_cast<std::uint8_t*>(std::malloc(buffer_bytes));
  *size = buffer_bytes;
  *most_records = 0;
}

void CUPTIAPI write_buffer(CUcontext /*context*/, std::uint32_t /*stream*/, std::uint8_t* buffer,
                           std::size_t /*size*/, std::size_t used) {
  CUpti_Activity* activity = nullptr;
  while (cuptiActivityGetNextRecord(buffer, used, &activity) == CUPTI_SUCCESS) {
    if (activity->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) write_kernel(activity);
    if (activity->kind == CUPTI_ACTIVITY_KIND_MEMCPY) write_line<CUpti_ActivityMemcpy5>(activity, "memcpy");
    if (activity->kind == CUPTI_ACTIVITY_KIND_MEMSET) write_line<CUpti_ActivityMemset4>(activity, "memset");
  }
  std::fflush(trace_file);
  std::free(buffer);
}

bool succeeded(CUptiResult result) {
  if (result == CUPTI_SUCCESS) return true;
  const char* reason = "";
  cuptiGetResultString(result, &reason);
  std::fprintf(stderr, "kernel tracer: CUPTI failed: %s\n", reason);
  return false;
}

}  // namespace

/// Returns 1 for success.
extern "C" int InitializeInjection() {  // NOLINT(readability-identifier-naming): the driver looks for it.
  const char* prefix = std::getenv("TROUPE_TRACE_TO");
  if (prefix) trace_file = std::fopen((prefix + ("." + std::to_string(getpid()))).c_str(), "we");
  if (trace_file == nullptr) {
    std::fprintf(stderr, "kernel tracer: TROUPE_TRACE_TO must name a file that can be written\n");
    return 0;
  }
  if (!succeeded(cuptiActivityRegisterCallbacks(lend_buffer, write_buffer))) return 0;
  for (const CUpti_ActivityKind kind :
       {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMSET}) {
    if (!succeeded(cuptiActivityEnable(kind))) return 0;
  }
  // A worker may be killed, so nothing is left for its exit.
  std::thread{[] {
    for (;; std::this_thread::sleep_for(flush_interval)) succeeded(cuptiActivityFlushAll(0));
  }}.detach();
  return 1;
}
