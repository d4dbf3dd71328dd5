// A job's program. It takes its working folder away, then has a task on another node report what it finds
// there.

#include <troupe/troupe.hpp>

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <iostream>

const char* greeting();

namespace {

std::string report(troupe::Context& context) {
  std::string name;
  std::ifstream{"name.txt"} >> name;
  const char* mark = std::getenv("MARK");
  return std::string{greeting()} + " " + name + (mark != nullptr ? mark : "") + " from node " +
         to_string(context.node());
}

}  // namespace

int main(int argc, char** argv) {
  troupe::Registry code;
  code.add<report>("report");
  troupe::serve_if_worker(code, argc, argv);

  const troupe::Runtime runtime = troupe::start(code);
  for (const auto& entry : std::filesystem::directory_iterator{"."}) remove(entry.path());
  std::cout << runtime.call<report>({.labels = {{"place", "far"}}}).get() << '\n';
}
