// A job's program. Its task holds 300 MiB for a minute, and it prints how the task failed.

#include <troupe/troupe.hpp>

#include <unistd.h>

#include <cstdio>
#include <string>

namespace {

std::size_t hoard() {
  const std::string held(std::size_t{300} << 20U, 'x');
  sleep(60);
  return held.find('y');
}

}  // namespace

int main(int argc, char** argv) {
  troupe::Registry code;
  code.add<hoard>("hoard");
  troupe::serve_if_worker(code, argc, argv);

  try {
    troupe::start(code).call<hoard>().get();
  } catch (const troupe::OutOfMemory& error) {
    std::puts(error.what());
  }
}
