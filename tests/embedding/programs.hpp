#pragma once

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "actors/harness.hpp"

namespace troupe::testing {

/// A file of the build, by its path from the tests' folder.
inline std::string built(const std::string& path) {
  return (std::filesystem::read_symlink("/proc/self/exe").parent_path() / path).lexically_normal();
}

/// What comes up to and including `end`, or up to the peer's closing.
inline std::string read_through(const detail::Fd& socket, std::string_view end) {
  std::string text;
  pollfd readable{.fd = socket.get(), .events = POLLIN};
  char letter = 0;
  while (!text.ends_with(end) && poll(&readable, 1, 60'000) == 1 && read(socket.get(), &letter, 1) == 1)
    text += letter;
  return text;
}

/// A program whose input and output the test holds.
class Dialogue {
 public:
  explicit Dialogue(const std::vector<std::string>& command, const std::vector<std::string>& variables = {},
                    const std::string& folder = "") {
    std::array<int, 2> ends{};
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0);
    socket_ = detail::Fd{ends[0]};
    const detail::Fd far_end{ends[1]};
    detail::Spawn spawn{command.front(), command, detail::current_environment(), folder};
    spawn.unset_variable("TROUPE_ADDRESS");
    spawn.environment.insert(spawn.environment.end(), variables.begin(), variables.end());
    spawn.descriptors = {{STDIN_FILENO, ends[1]}, {STDOUT_FILENO, ends[1]}, {STDERR_FILENO, ends[1]}};
    child_.emplace(spawn);
  }

  Dialogue(const Dialogue&) = delete;
  Dialogue& operator=(const Dialogue&) = delete;
  ~Dialogue() { finish(); }

  [[nodiscard]] int pid() const { return child_->pid(); }
  [[nodiscard]] std::string line() const { return read_through(socket_, "\n"); }
  [[nodiscard]] std::string ask() const {
    send(socket_.get(), "\n", 1, MSG_NOSIGNAL);
    return line();
  }

  /// Closes its input, and says how it ended.
  std::string finish() {
    shutdown(socket_.get(), SHUT_WR);
    child_->await_exit(30'000);
    return child_->finish();
  }

 private:
  detail::Fd socket_;
  std::optional<detail::Child> child_;
};

}  // namespace troupe::testing
