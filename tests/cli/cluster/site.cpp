#include "site.hpp"

#include "cluster/text.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>
#include <catch2/catch.hpp>

#include <csignal>
#include <fstream>
#include <set>
#include <thread>

namespace troupe::cli {
namespace {

std::string number_after(const std::string& text, const std::string& marker) {
  const std::size_t start = text.find(marker);
  REQUIRE(start != std::string::npos);
  return std::to_string(std::stoi(text.substr(start + marker.size())));
}

Words with(Words first, const Words& rest) {
  first.insert(first.end(), rest.begin(), rest.end());
  return first;
}

std::string output_of(const Ran& ran) {
  INFO(ran.errors);
  REQUIRE(ran.status == 0);
  return ran.output;
}

/// Its output goes to `stdout` and `stderr` in `files`.
int start_troupe(const Site& site, const Words& arguments, const Environment& variables, const Path& files) {
  const Descriptor output{files / "stdout", O_WRONLY | O_CREAT | O_TRUNC};
  const Descriptor errors{files / "stderr", O_WRONLY | O_CREAT | O_TRUNC};
  Program program{.arguments = with({TROUPE_COMMAND}, arguments),
                  .descriptors = {{STDOUT_FILENO, output.get()}, {STDERR_FILENO, errors.get()}}};
  std::erase_if(program.environment, [](const auto& entry) {
    return entry.first.starts_with("TROUPE_") || entry.first.starts_with("SLURM");
  });
  program.environment["TROUPE_HOME"] = site.home();
  program.environment["TMPDIR"] = site.folder / "tmp";
  for (const auto& [name, value] : variables) program.environment[name] = value;
  return start_program(program);
}

sockaddr_in loopback_at(const std::string& port) {
  return {.sin_family = AF_INET, .sin_port = htons(std::stoi(port)), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

bool holds_any(const Path& process, const std::set<Path>& sockets) {
  std::error_code gone;
  for (std::filesystem::directory_iterator next{process / "fd", gone}; next != end(next);
       next.increment(gone)) {
    if (sockets.contains(read_symlink(next->path(), gone))) return true;
  }
  return false;
}

}  // namespace

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes{1};
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds{30});
  }
  return true;
}

bool has_ended(int pid) {
  const Descriptor process = watch_process(pid);
  return process.get() < 0 || process.ready_within(0);
}

int parent_of(int pid) {
  const std::string stat = read_file("/proc/" + std::to_string(pid) + "/stat");
  return std::stoi(stat.substr(stat.rfind(')') + 3));
}

std::string name_of_process(int pid) {
  std::string name;
  std::getline(std::ifstream{"/proc/" + std::to_string(pid) + "/comm"}, name);
  return name;
}

int supervisor_above(int pid) {
  while (name_of_process(pid) != "troupe-shepherd") pid = parent_of(pid);
  return parent_of(pid);
}

std::vector<int> listeners_on(const std::string& port) {
  constexpr std::string_view listening = "0A";
  const std::string table = read_file("/proc/net/tcp");
  std::set<Path> sockets;
  for (const std::string_view line : split(table, '\n')) {
    const std::vector<std::string_view> fields = split(line, ' ');
    if (fields.at(3) == listening && fields[1] == fmt::format("0100007F:{:04X}", std::stoi(port)))
      sockets.insert(fmt::format("socket:[{}]", fields.at(9)));
  }
  std::vector<int> pids;
  if (sockets.empty()) return pids;
  for (const Path& process : std::filesystem::directory_iterator{"/proc"}) {
    const int pid = std::atoi(process.filename().c_str());
    if (pid > 0 && holds_any(process, sockets)) pids.push_back(pid);
  }
  return pids;
}

Descriptor listen_on_loopback(const std::string& port) {
  Descriptor listener{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  const int yes = 1;
  setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  const sockaddr_in address = loopback_at(port);
  // A killed process keeps its port until its last thread has gone, which is after /proc stops showing that.
  REQUIRE(eventually([&] {
    return bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
  }));
  CHECK(listen(listener.get(), SOMAXCONN) == 0);
  return listener;
}

std::string port_of(const Descriptor& socket) {
  sockaddr_in address{};
  socklen_t size = sizeof address;
  REQUIRE(getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size) == 0);
  return std::to_string(ntohs(address.sin_port));
}

std::string await_file(const Path& file) {
  return fmt::format("until [ -e {} ]; do sleep 0.05; done;", file.string());
}

Site::Site() { create_directory(folder / "tmp"); }

Site::~Site() {
  troupe({"stop"});
  for (const Path& log : {home() / "head/log", home() / "nodes/1/log"}) {
    if (exists(log))
      CHECK_THAT(read_file(log), !Catch::Contains("Sanitizer") && !Catch::Contains("runtime error"));
  }
}

Ran Site::troupe(const Words& arguments, const Environment& variables) const {
  int status = 0;
  waitpid(start_troupe(*this, arguments, variables, folder.path()), &status, 0);
  return {exit_code_of(status), read_file(folder / "stdout"), read_file(folder / "stderr")};
}

Json Site::json(Words arguments) const {
  return Json::parse(output_of(troupe(with(std::move(arguments), {"--json"}))));
}

int Site::start_head(const Words& flags, const std::string& wanted_port, const Environment& variables) {
  const std::string said = output_of(troupe(
      with({"start", "--head", "--port", wanted_port, "--http-port", "0", "--cpus", "2"}, flags), variables));
  port = number_after(said, "troupe start --address 127.0.0.1:");
  address = "127.0.0.1:" + port;
  http_port = number_after(said, "://127.0.0.1:");
  return std::stoi(number_after(said, "(pid "));
}

int Site::head_process() const {
  std::vector<int> pids;
  REQUIRE(eventually([&] { return (pids = listeners_on(http_port)).size() == 1; }));
  REQUIRE(name_of_process(pids[0]) == "troupe-head");
  return pids[0];
}

void Site::kill_head_process() const {
  const int head = head_process();
  kill(head, SIGKILL);
  REQUIRE(eventually([&] { return has_ended(head); }));
}

int Site::join(const Site& other, const Words& flags) const {
  const Words start{"start",  "--address", other.address, "--token-file", other.home() / "token",
                    "--cpus", "1"};
  return std::stoi(number_after(output_of(troupe(with(start, flags))), "(pid "));
}

std::string Site::submit(const std::string& script, const Words& flags) const {
  const std::string line =
      output_of(troupe(with(with({"job", "submit", "--no-wait"}, flags), {"--", "sh", "-c", script})));
  return line.substr(0, line.size() - 1);
}

Json Site::finish(const std::string& id) const {
  output_of(troupe({"job", "logs", id, "--follow"}));
  return job(id);
}

std::vector<int> Site::pids(const std::string& id, std::size_t count) const {
  std::string printed;
  REQUIRE(eventually([&] { return split(printed = log(id), '\n').size() >= count; }));
  std::vector<int> numbers;
  for (const std::string_view line : split(printed, '\n')) numbers.push_back(std::stoi(std::string{line}));
  return numbers;
}

Descriptor Site::send(const std::string& bytes) const {
  Descriptor connection{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  const sockaddr_in head = loopback_at(http_port);
  REQUIRE(connect(connection.get(), reinterpret_cast<const sockaddr*>(&head), sizeof head) == 0);
  connection.write(bytes, "a request");
  return connection;
}

std::string Site::authorization() const {
  return fmt::format("Authorization: Bearer {}\r\n", split(read_file(home() / "token"), '\n').at(0));
}

Answer Site::http(const std::string& line, const std::string& body) const {
  return answer_on(send(fmt::format("{} HTTP/1.1\r\n{}Content-Length: {}\r\n\r\n{}", line, authorization(),
                                    body.size(), body)));
}

Background::Background(const Site& site, const Words& arguments)
    : pid_{start_troupe(site, arguments, {}, files_.path())} {}

Background::~Background() {
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

Ran Background::finish() const {
  REQUIRE(eventually([this] { return has_ended(); }));
  siginfo_t end{};
  REQUIRE(waitid(P_PID, pid_, &end, WEXITED | WNOWAIT) == 0);
  return {end.si_code == CLD_EXITED ? end.si_status : 128 + end.si_status, output(), errors()};
}

Answer message_on(const Descriptor& connection) {
  Answer message;
  while (!message.head.ends_with("\r\n\r\n")) {
    const std::string next = connection.read(1);
    if (next.empty()) FAIL("the message ends after: " + message.head);
    message.head += next;
  }
  if (!message.head.starts_with("HTTP/1.1 101"))
    message.body = connection.read(std::stoul(number_after(message.head, "Content-Length: ")));
  return message;
}

Answer answer_on(const Descriptor& connection) {
  Answer answer = message_on(connection);
  answer.status = std::stoi(number_after(answer.head, " "));
  return answer;
}

}  // namespace troupe::cli
