#include "site.hpp"

#include "cluster/text.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>
#include <catch2/catch.hpp>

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

Site::Site() { create_directory(folder / "tmp"); }

Site::~Site() {
  troupe({"stop"});
  for (const Path& log : {home() / "head/log", home() / "nodes/1/log"}) {
    if (exists(log))
      CHECK_THAT(read_file(log), !Catch::Contains("Sanitizer") && !Catch::Contains("runtime error"));
  }
}

Ran Site::troupe(const Words& arguments, const Environment& variables) const {
  const Descriptor output{folder / "stdout", O_WRONLY | O_CREAT | O_TRUNC};
  const Descriptor errors{folder / "stderr", O_WRONLY | O_CREAT | O_TRUNC};
  Program program{.arguments = with({TROUPE_COMMAND}, arguments),
                  .descriptors = {{STDOUT_FILENO, output.get()}, {STDERR_FILENO, errors.get()}}};
  std::erase_if(program.environment, [](const auto& entry) {
    return entry.first.starts_with("TROUPE_") || entry.first.starts_with("SLURM");
  });
  program.environment["TROUPE_HOME"] = home();
  program.environment["TMPDIR"] = folder / "tmp";
  for (const auto& [name, value] : variables) program.environment[name] = value;
  int status = 0;
  waitpid(start_program(program), &status, 0);
  return {exit_code_of(status), read_file(folder / "stdout"), read_file(folder / "stderr")};
}

Json Site::json(Words arguments) const {
  return Json::parse(output_of(troupe(with(std::move(arguments), {"--json"}))));
}

int Site::start_head(const Words& flags, const std::string& wanted_port) {
  const std::string said = output_of(
      troupe(with({"start", "--head", "--port", wanted_port, "--http-port", "0", "--cpus", "2"}, flags)));
  port = number_after(said, "troupe start --address 127.0.0.1:");
  address = "127.0.0.1:" + port;
  http_port = number_after(said, "://127.0.0.1:");
  return std::stoi(number_after(said, "(pid "));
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
  const sockaddr_in head{
      .sin_family = AF_INET, .sin_port = htons(std::stoi(http_port)), .sin_addr = {htonl(INADDR_LOOPBACK)}};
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

Answer answer_on(const Descriptor& connection) {
  Answer answer;
  while (!answer.head.ends_with("\r\n\r\n")) {
    const std::string next = connection.read(1);
    if (next.empty()) FAIL("the answer ends after: " + answer.head);
    answer.head += next;
  }
  answer.status = std::stoi(number_after(answer.head, " "));
  if (answer.status != 101)
    answer.body = connection.read(std::stoul(number_after(answer.head, "Content-Length: ")));
  return answer;
}

}  // namespace troupe::cli
