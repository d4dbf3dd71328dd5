// A second build for the tests to meet: a driver to kill, and an actor whose types differ from theirs.

#include <troupe/troupe.hpp>

#include <unistd.h>

#include <fstream>

namespace troupe::testing::lifetime {
namespace {

struct Point {
  int x = 0;
  int y = 0;
  MSGPACK_DEFINE(x, y)
};

struct Plotter {
  int plot(const std::vector<Point>& points) const { return static_cast<int>(points.size()); }
};

void hang(const std::string& path, const std::vector<char>& /*stored*/) {
  std::ofstream{path} << 'x';
  pause();
}

}  // namespace
}  // namespace troupe::testing::lifetime

int main(int argc, char** argv) {
  using namespace troupe::testing::lifetime;
  troupe::Registry code;
  code.add<hang>("hang");
  code.add_actor<Plotter>("Plotter").add<&Plotter::plot>("plot");
  troupe::serve_if_worker(code, argc, argv);

  if (argc == 3) {
    const troupe::Runtime runtime = troupe::start(code, {.address = "", .nodes = 2});
    runtime.call<hang>({.node = troupe::NodeId{2}}, argv[2], std::vector<char>(1'000'000)).get();
  } else {
    const troupe::Runtime runtime = troupe::start(code);
    const auto plotter = runtime.spawn<Plotter>({.name = "plotter", .detached = true});
    return plotter.call<&Plotter::plot>(std::vector<Point>{}).get();
  }
}
