#include "tracing.hpp"

#include <troupe/gpu/shared_library.hpp>

#include <backtrace.h>

#include <chrono>
#include <cstdint>
#include <cstdlib>

#include "emulator.hpp"

namespace troupe::emulator {
namespace {

using RecordActivity = void(const char* name, std::uint64_t start, std::uint64_t end);

/// Null if there is no tracer.
RecordActivity* activity_recorder() {
  static RecordActivity* const recorder = []() -> RecordActivity* {
    const char* file = std::getenv("CUDA_INJECTION64_PATH");
    if (file == nullptr) return nullptr;
    const gpu::SharedLibrary tracer{{file}};
    require(tracer.function<int()>("InitializeInjection")() == 1, "an injected library starts");
    return tracer.function<RecordActivity>("stand_in_record_activity");  // From the CUPTI that it has loaded.
  }();
  return recorder;
}

std::uint64_t nanoseconds_now() { return std::chrono::steady_clock::now().time_since_epoch().count(); }

}  // namespace

std::function<bool()> traced(std::function<bool()> work, const char* name) {
  if (name == nullptr || activity_recorder() == nullptr) return work;
  return [work = std::move(work), name] {
    const std::uint64_t start = nanoseconds_now();
    const bool done = work();
    if (done) activity_recorder()(name, start, nanoseconds_now());
    return done;
  };
}

const char* name_for_tracer(const void* kernel) {
  if (activity_recorder() == nullptr) return nullptr;
  const auto on_error = [](void* /*data*/, const char* /*message*/, int /*code*/) {};
  static backtrace_state* const symbols = backtrace_create_state(nullptr, 1, on_error, nullptr);
  const char* name = nullptr;
  backtrace_syminfo(
      symbols, reinterpret_cast<std::uintptr_t>(kernel),
      [](void* data, std::uintptr_t /*address*/, const char* symbol, std::uintptr_t /*start*/,
         std::uintptr_t /*size*/) { *static_cast<const char**>(data) = symbol; },
      on_error, static_cast<void*>(&name));
  return name;
}

}  // namespace troupe::emulator
