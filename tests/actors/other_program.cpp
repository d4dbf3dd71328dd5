// A second build for the tests to meet: a driver to kill, an actor whose types differ from theirs, and a
// program with a library of its own.

#include <troupe/troupe.hpp>

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "other_library.hpp"
#include "system/tls_stream.hpp"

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

/// Needs this program's own library, its working folder and its environment.
std::string surroundings() {
  std::string note;
  std::getline(std::ifstream{"notes/note.txt"}, note);
  return library_word() + " " + note + " " + std::getenv("MOOD");
}

int hang_in_own_cluster(const Registry& code, const std::string& path) {
  const Runtime runtime = start(code, {.address = "", .nodes = 2});
  runtime.call<hang>({.node = NodeId{2}}, path, std::vector<char>(1'000'000)).get();
  return 0;
}

int leave_a_plotter(const Registry& code) {
  const Runtime runtime = start(code);
  const auto plotter = runtime.spawn<Plotter>({.name = "plotter", .detached = true});
  return plotter.call<&Plotter::plot>(std::vector<Point>{}).get();
}

/// Removes its own folder once it has joined, so that node 2 can run it only from a bundle.
int report_from_afar(const Registry& code, const std::string& report, const std::string& libraries) {
  setenv("LD_LIBRARY_PATH", libraries.c_str(), 1);
  try {
    const Runtime runtime = start(code);
    std::filesystem::remove_all(std::filesystem::current_path());
    std::ofstream{report} << runtime.call<surroundings>({.node = NodeId{2}}).get();
  } catch (const Error& error) {
    std::ofstream{report} << error.what();
  }
  return 0;
}

/// Exits with 0 if TLS is refused in a handler that runs after OpenSSL's own, as a static's destructor may.
int use_tls_during_exit() {
  static std::optional<detail::TlsStream> stream;
  std::atexit([] {
    try {
      stream.emplace(detail::TlsStream::Role::Client, "a key");
    } catch (const Disconnected&) {
      _exit(0);
    }
  });
  stream.emplace(detail::TlsStream::Role::Client, "a key");
  return 1;
}

}  // namespace
}  // namespace troupe::testing::lifetime

int main(int argc, char** argv) {
  using namespace troupe::testing::lifetime;
  troupe::Registry code;
  code.add<hang>("hang").add<surroundings>("surroundings");
  code.add_actor<Plotter>("Plotter").add<&Plotter::plot>("plot");
  troupe::serve_if_worker(code, argc, argv);

  const std::vector<std::string> words{argv, argv + argc};
  if (words.at(1) == "hang") return hang_in_own_cluster(code, words.at(2));
  if (words.at(1) == "afar") return report_from_afar(code, words.at(2), words.at(3));
  if (words.at(1) == "tls-at-exit") return use_tls_during_exit();
  return leave_a_plotter(code);
}
