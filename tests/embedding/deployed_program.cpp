// A service that the tests deploy over, and a worker executable for hosts that cannot be one.

#include <troupe/troupe.hpp>

#include <cstdlib>
#include <iostream>
#include <string>

extern "C" const char* program_release();
extern "C" const char* library_release();

namespace {

std::string release() {
  return std::string{program_release()} + " program, " + library_release() + " library";
}

/// Answers each line of input from a fresh worker.
int serve(const troupe::Runtime& runtime) {
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << runtime.call<release>({.max_calls = 1}).get() << '\n' << std::flush;
  }
  return 0;
}

}  // namespace

int main(int argc, char** argv) try {
  troupe::Registry code;
  code.add<release>("release");
  if (std::getenv("FORGETFUL") != nullptr) return serve(troupe::start(code, {.worker_executable = argv[0]}));
  troupe::serve_if_worker(code, argc, argv);
  return serve(troupe::start(code));
} catch (const troupe::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
