#include <troupe/runtime/error.hpp>

#include "cluster/commands.hpp"
#include "cluster/monitoring/tables.hpp"
#include "cluster/text.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <thread>

namespace troupe::cli {
namespace {

std::string top_text(const Json& report) {
  return node_usage_tables(report.at("nodes")) + "\n" + workers_table(report.at("workers"));
}

/// Writes over what the terminal shows, as far as it fits.
void draw(std::string_view text) {
  winsize size{.ws_row = 24, .ws_col = 80};
  if (winsize real{}; ioctl(STDOUT_FILENO, TIOCGWINSZ, &real) == 0 && real.ws_row > 1) size = real;
  std::string screen = "\x1b[H\x1b[?7l";  // To the top, and cut long lines off.
  for (int row = 1; row < size.ws_row && !text.empty(); ++row) {
    const std::size_t end = text.find('\n');
    screen.append(text.substr(0, end)).append("\x1b[K\n");
    text.remove_prefix(std::min(end, text.size() - 1) + 1);
  }
  fmt::print("{}\x1b[J\x1b[?7h", screen);
  std::fflush(stdout);
}

}  // namespace

int run_top(Arguments arguments) {
  bool json = false;
  bool once = false;
  Options parser{
      "top",
      "Shows what each node and worker really uses, beside what it holds. In a terminal it goes on\n"
      "until Ctrl-C.\n\nExamples:\n  troupe top\n  troupe top --json\n"};
  const HeadFlags choice{parser};
  parser.flag("--once", once, "Print it once, as happens when the output is no terminal")
      .flag("--json", json, "Print one JSON object");
  if (!parser.parse(arguments)) return 0;

  const HeadClient head = choice.connect();
  const auto report = [&] { return Json::parse(head.get("/api/usage")); };
  if (json || once || isatty(STDOUT_FILENO) == 0) {
    fmt::print("{}", json ? json_text(report(), 2) + "\n" : top_text(report()));
    return 0;
  }
  while (true) {
    draw(top_text(report()));
    std::this_thread::sleep_for(std::chrono::seconds{1});
  }
}

}  // namespace troupe::cli
