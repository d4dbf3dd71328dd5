#include "worker/crash_handler.hpp"

#include <backtrace.h>
#include <unistd.h>

#include <charconv>
#include <csignal>
#include <cstdint>
#include <string_view>

#include "system/posix.hpp"

namespace troupe::detail {
namespace {

constexpr int max_frames = 32;
constexpr unsigned seconds_to_record = 20;

/// Everything here is safe in a signal handler: libbacktrace allocates with mmap alone.
struct CrashRecorder {
  StatusPage* page = nullptr;
  backtrace_state* state = nullptr;
  std::size_t size = 0;
  int frames = 0;

  void append(std::string_view text) {
    size += text.substr(0, 400).copy(page->stack.data() + size, page->stack.size() - 1 - size);
  }
};

CrashRecorder crash_recorder;

void ignore_lookup_error(void* /*data*/, const char* /*message*/, int /*number*/) {}

void append_symbol(void* /*data*/, std::uintptr_t /*pc*/, const char* symbol, std::uintptr_t /*start*/,
                   std::uintptr_t /*size*/) {
  crash_recorder.append(symbol != nullptr ? symbol : "?");
}

int append_stack_frame(void* /*data*/, std::uintptr_t pc, const char* file, int line, const char* function) {
  if (pc == UINTPTR_MAX) return 1;
  if (function != nullptr) {
    crash_recorder.append(function);
  } else {
    backtrace_syminfo(crash_recorder.state, pc, &append_symbol, &ignore_lookup_error, nullptr);
  }
  crash_recorder.append("\t");
  if (file != nullptr) {
    std::array<char, 16> digits{':'};
    const char* end = std::to_chars(digits.data() + 1, digits.data() + digits.size(), line).ptr;
    crash_recorder.append(file);
    crash_recorder.append({digits.data(), end});
  }
  crash_recorder.append("\n");
  return ++crash_recorder.frames < max_frames ? 0 : 1;
}

void on_fatal_signal(int number) {
  alarm(seconds_to_record);  // The crash may have left a lock held that unwinding needs.
  constexpr int own_frames = 2;
  backtrace_full(crash_recorder.state, own_frames, &append_stack_frame, &ignore_lookup_error, nullptr);
  raise(number);
}

}  // namespace

void record_crashes(StatusPage& page) {
  crash_recorder.page = &page;
  crash_recorder.state = backtrace_create_state("/proc/self/exe", 0, &ignore_lookup_error, nullptr);

  // A stack of its own lets the handler report a stack overflow. It is never given back.
  static const Mapping* const handler_stack = new Mapping{std::size_t{1} << 20U};
  const stack_t stack{.ss_sp = handler_stack->data(), .ss_size = handler_stack->size()};
  sigaltstack(&stack, nullptr);

  struct sigaction action{};
  action.sa_handler = &on_fatal_signal;
  action.sa_flags = static_cast<int>(SA_ONSTACK | SA_RESETHAND);
  for (const int fatal : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT}) sigaction(fatal, &action, nullptr);
}

}  // namespace troupe::detail
