// Run by full_disk.sh with a spill folder of 1 MiB: a full disk is a named error, and loses nothing.

#include <troupe/troupe.hpp>

#include <iostream>
#include <vector>

int main(int argc, char** argv) {
  const troupe::Registry code;
  troupe::serve_if_worker(code, argc, argv);
  const troupe::Runtime runtime = troupe::start(
      code, {.address = "", .node_options = {{.store_bytes = 2U << 20U, .spill_folder = argv[1]}}});
  const auto value = [](std::size_t i) { return std::vector<std::size_t>(50'000, i); };

  std::vector<troupe::Future<std::vector<std::size_t>>> stored;
  try {
    while (stored.size() < 100) stored.push_back(runtime.put(value(stored.size())));
    return 1;
  } catch (const troupe::DiskFull& error) {
    std::cout << error.what() << '\n';
  }
  if (runtime.store_stats(runtime.node()).spilled_bytes == 0) return 1;
  for (std::size_t i = 0; i < stored.size(); ++i) {
    if (stored[i].get() != value(i)) return 1;
  }
  stored.clear();
  return runtime.put(value(7)).get() == value(7) ? 0 : 1;
}
