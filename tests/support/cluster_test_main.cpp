#include <thread>

#include "support/catch2_runner.hpp"
#include "support/cluster.hpp"

namespace troupe::testing {

const Registry& registered_code() {
  static const Registry code = [] {
    Registry filled;
    register_code(filled);
    return filled;
  }();
  return code;
}

Runtime start_cluster(StartOptions options) {
  if (!options.address) options.address = "";
  return start(registered_code(), options);
}

bool eventually(const std::function<bool()>& condition, std::chrono::seconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds{2});
  }
  return true;
}

}  // namespace troupe::testing

int main(int argc, char** argv) {
  troupe::serve_if_worker(troupe::testing::registered_code(), argc, argv);
  return troupe::testing::run_tests(argc, argv);
}
