#include <troupe/troupe.hpp>

#include <iostream>
#include <string>

namespace {

std::string release() { return "the plugin itself"; }

}  // namespace

/// Prints what a task returns, run by `worker_executable` or, if that is empty, on a thread.
extern "C" void run_plugin(const char* worker_executable) {
  troupe::Registry code;
  code.add<release>("release");
  const troupe::Runtime runtime = troupe::start(
      code,
      {.address = "", .worker_executable = worker_executable, .worker_threads = *worker_executable == '\0'});
  std::cout << runtime.call<release>().get() << '\n';
}
