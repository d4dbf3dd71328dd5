#include "actors/harness.hpp"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <sstream>

namespace troupe::testing {
namespace {

std::vector<void (*)(Registry&)>& registrations() {
  static std::vector<void (*)(Registry&)> all;
  return all;
}

/// The state letter and the parent, or nothing for a process that is gone.
std::optional<std::pair<char, int>> status_of(const std::string& pid) {
  std::string stat;
  std::pair<char, int> status;
  try {
    if (!std::getline(std::ifstream{"/proc/" + pid + "/stat"}, stat)) return std::nullopt;
  } catch (const std::ios::failure&) {
    return std::nullopt;
  }
  std::istringstream{stat.substr(stat.rfind(')') + 1)} >> status.first >> status.second;
  return status;
}

}  // namespace

Registration::Registration(void (*add)(Registry&)) { registrations().push_back(add); }

void register_code(Registry& code) {
  code.add<hold>("hold").add<own_pid>("own_pid").add<own_node>("own_node").add<add_one>("add_one");
  for (const auto add : registrations()) add(code);
}

Runtime cluster_with(const std::vector<double>& cpus, StartOptions options) {
  options.node_options.resize(cpus.size());
  for (std::size_t i = 0; i < cpus.size(); ++i) options.node_options[i].cpus = cpus[i];
  if (!options.log) options.log = [](const LogRecord& /*record*/) {};
  return start_cluster(std::move(options));
}

int mark(const std::string& path) {
  std::ofstream{path, std::ios::app} << 'x';
  return marks(path);
}

int marks(const std::string& path) {
  std::error_code missing;
  const std::uintmax_t size = std::filesystem::file_size(path, missing);
  return missing ? 0 : static_cast<int>(size);
}

bool marked(const std::string& path, int count) {
  return eventually([&] { return marks(path) >= count; });
}

int hold(const std::string& gate) {
  mark(gate + ".entered");
  if (!marked(gate)) throw Timeout{"the gate was never opened"};
  return getpid();
}

int own_pid() { return getpid(); }

NodeId own_node(Context& context) { return context.node(); }

int add_one(int value) { return value + 1; }

void die() {
  raise(SIGKILL);
  std::abort();
}

detail::Spawn other_program(const std::vector<std::string>& arguments) {
  const std::string path = std::filesystem::read_symlink("/proc/self/exe").replace_filename("other-program");
  detail::Spawn spawn{path, {path}, detail::current_environment()};
  spawn.arguments.insert(spawn.arguments.end(), arguments.begin(), arguments.end());
  return spawn;
}

void run_on_small_stack(std::function<void()> work) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
#ifndef __SANITIZE_ADDRESS__  // Its frames are several times as large.
  REQUIRE(pthread_attr_setstacksize(&attributes, std::size_t{32} << 10U) == 0);
#endif
  const auto run = [](void* given) -> void* {
    (*static_cast<std::function<void()>*>(given))();
    return nullptr;
  };
  pthread_t thread{};
  REQUIRE(pthread_create(&thread, &attributes, run, &work) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

bool is_running(int pid) {
  const auto status = status_of(std::to_string(pid));
  return status && status->first != 'Z';
}

std::vector<int> descendants_of(int root) {
  std::multimap<int, int> children;
  for (const auto& entry : std::filesystem::directory_iterator{"/proc"}) {
    const std::string name = entry.path().filename();
    if (std::isdigit(name.front()) == 0) continue;
    if (const auto status = status_of(name)) children.emplace(status->second, std::stoi(name));
  }
  std::vector<int> found{root};
  for (std::size_t i = 0; i < found.size(); ++i) {
    for (auto [next, end] = children.equal_range(found[i]); next != end; ++next)
      found.push_back(next->second);
  }
  return {found.begin() + 1, found.end()};
}

std::vector<int> named_below(int root, const std::string& name) {
  std::vector<int> found = descendants_of(root);
  std::erase_if(found, [&](int pid) {
    std::string own_name;
    std::ifstream{"/proc/" + std::to_string(pid) + "/comm"} >> own_name;
    return own_name != name || !is_running(pid);
  });
  return found;
}

void signal_node(const Context& context, NodeId node, int signal) {
  REQUIRE(kill(context.nodes().at(static_cast<std::size_t>(node) - 1).pid, signal) == 0);
}

void kill_node(const Context& context, NodeId node) {
  signal_node(context, node, SIGKILL);
  REQUIRE(eventually([&] { return !context.nodes().at(static_cast<std::size_t>(node) - 1).alive; }));
}

std::function<void(const LogRecord&)> CapturedLog::sink() {
  return [this](const LogRecord& record) {
    const std::lock_guard lock{mutex_};
    records_.push_back(record);
  };
}

std::vector<LogRecord> CapturedLog::records() {
  const std::lock_guard lock{mutex_};
  return records_;
}

LogRecord CapturedLog::await(const std::string& text) {
  LogRecord found;
  INFO("waiting for a log line with: " << text);
  REQUIRE(eventually([&] {
    return std::ranges::any_of(records(), [&](const LogRecord& record) {
      found = record;
      return record.text.find(text) != std::string::npos;
    });
  }));
  return found;
}

}  // namespace troupe::testing
