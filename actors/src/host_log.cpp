#include "host_log.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <sstream>

#include "hosting/core_access.hpp"

namespace troupe::detail {
namespace {

void print_to_console(const LogRecord& record) {
  const std::string line = "(" + record.source + ") " + record.text + "\n";
  std::FILE* stream = record.kind == LogRecord::Kind::Stdout ? stdout : stderr;
  std::fwrite(line.data(), 1, line.size(), stream);
  std::fflush(stream);
}

}  // namespace

HostLog::HostLog(std::function<void(const LogRecord&)> sink) : sink_{std::move(sink)} {
  if (!sink_) {
    sink_ = &print_to_console;
    return;
  }
  from_nodes_ = shared_memory("troupe-node-output", 0);
  fcntl(from_nodes_.get(), F_SETFL, O_APPEND);
}

int HostLog::node_output() const { return from_nodes_ ? from_nodes_.get() : STDERR_FILENO; }

void HostLog::print(const LogRecord& record) noexcept {
  if (record.kind == LogRecord::Kind::Warning) relay_nodes();
  pass_on(record);
}

void HostLog::relay_nodes() noexcept {
  if (!from_nodes_) return;
  const std::lock_guard lock{mutex_};
  std::string text;
  std::array<char, 1024> chunk{};
  while (true) {
    const ssize_t count = pread(from_nodes_.get(), chunk.data(), chunk.size(), relayed_);
    if (count <= 0) break;
    text.append(chunk.data(), static_cast<std::size_t>(count));
    relayed_ += count;
  }
  std::istringstream lines{text};
  for (std::string line; std::getline(lines, line);) pass_on({LogRecord::Kind::Stderr, "node", line});
}

void HostLog::pass_on(const LogRecord& record) noexcept {
  const std::lock_guard lock{mutex_};
  if (depth_++ == 0) printer_ = std::this_thread::get_id();
  try {
    sink_(record);
  } catch (...) {
    print_to_console({.source = "troupe", .text = current_failure("the log function").message});
    print_to_console(record);
  }
  if (--depth_ == 0) printer_ = std::thread::id{};
}

}  // namespace troupe::detail
