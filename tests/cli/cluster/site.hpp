#pragma once

#include "cluster/json.hpp"
#include "cluster/processes.hpp"
#include "support/scratch_folder.hpp"

#include <functional>
#include <string>
#include <vector>

namespace troupe::cli {

using Words = std::vector<std::string>;

struct Ran {
  int status = 0;
  std::string output;
  std::string errors;
};

struct Answer {
  int status = 0;
  std::string head;
  std::string body;
};

/// Whether the condition comes true within a minute.
[[nodiscard]] bool eventually(const std::function<bool()>& condition);
[[nodiscard]] bool has_ended(int pid);
[[nodiscard]] int parent_of(int pid);
/// Empty if it has ended.
[[nodiscard]] std::string name_of_process(int pid);
/// The supervisor of the job that the process belongs to.
[[nodiscard]] int supervisor_above(int pid);
/// The processes that listen on this TCP port.
[[nodiscard]] std::vector<int> listeners_on(const std::string& port);
[[nodiscard]] Descriptor listen_on_loopback(const std::string& port);
[[nodiscard]] std::string port_of(const Descriptor& socket);
/// Shell commands that wait until the test has made the file.
[[nodiscard]] std::string await_file(const Path& file);

/// A TROUPE_HOME of its own, with the real `troupe` command run on it. Whatever was started there is stopped
/// at the end.
class Site {
 public:
  Site();
  Site(const Site&) = delete;
  Site& operator=(const Site&) = delete;
  ~Site();

  Ran troupe(const Words& arguments, const Environment& variables = {}) const;
  [[nodiscard]] Json json(Words arguments) const;

  /// On free ports, unless `port` is given. Returns its daemon's pid.
  int start_head(const Words& flags = {}, const std::string& port = "0", const Environment& variables = {});
  /// Waits until the head's process listens on the HTTP port, and returns its pid.
  [[nodiscard]] int head_process() const;
  /// Returns once it has ended.
  void kill_head_process() const;
  /// Starts a node here that joins `other`'s head, and returns its pid.
  int join(const Site& other, const Words& flags = {}) const;

  /// Submits a shell script without waiting, and returns the job's id.
  std::string submit(const std::string& script, const Words& flags = {}) const;
  [[nodiscard]] Json job(const std::string& id) const { return json({"job", "status", id}); }
  [[nodiscard]] std::string log(const std::string& id) const { return troupe({"job", "logs", id}).output; }
  /// Waits for the job's end.
  [[nodiscard]] Json finish(const std::string& id) const;
  /// Waits until the job has printed this many numbers, a line each.
  [[nodiscard]] std::vector<int> pids(const std::string& id, std::size_t count) const;

  /// Sends these bytes to the HTTP port.
  [[nodiscard]] Descriptor send(const std::string& bytes) const;
  /// A request with the token. `line` is such as "GET /metrics".
  Answer http(const std::string& line, const std::string& body = {}) const;
  [[nodiscard]] std::string authorization() const;

  [[nodiscard]] Path home() const { return folder / "home"; }

  testing::ScratchFolder folder;
  std::string address;
  std::string port;
  std::string http_port;
};

/// A `troupe` command that runs beside the test. It is killed if it is left running.
class Background {
 public:
  Background(const Site& site, const Words& arguments);
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;
  ~Background();

  /// What it has written so far.
  [[nodiscard]] std::string output() const { return read_file(files_ / "stdout"); }
  [[nodiscard]] std::string errors() const { return read_file(files_ / "stderr"); }
  [[nodiscard]] int pid() const { return pid_; }
  [[nodiscard]] bool has_ended() const { return cli::has_ended(pid_); }
  /// Waits for its end.
  [[nodiscard]] Ran finish() const;

 private:
  testing::ScratchFolder files_;
  int pid_;
};

/// Reads a request or an answer, without its status.
[[nodiscard]] Answer message_on(const Descriptor& connection);
[[nodiscard]] Answer answer_on(const Descriptor& connection);

}  // namespace troupe::cli
