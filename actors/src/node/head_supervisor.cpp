#include "node/head_supervisor.hpp"

#include <fmt/core.h>
#include <poll.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "protocol/status_page.hpp"
#include "protocol/wire.hpp"
#include "system/quiet_thread.hpp"
#include "system/socket.hpp"

namespace troupe::detail {
namespace {

// The first restart is immediate. The pause then doubles for as long as each head dies young.
constexpr Duration shortest_restart_pause = std::chrono::milliseconds{50};
constexpr Duration longest_restart_pause = std::chrono::seconds{1};
constexpr Duration stable_head_time = std::chrono::seconds{1};

Duration longer(Duration pause) {
  return std::clamp(2 * pause, shortest_restart_pause, longest_restart_pause);
}

}  // namespace

HeadSupervisor::HeadSupervisor(std::shared_ptr<const WorkerProgram> program, HeadSettings settings, Fd port,
                               PrivateFolder& scratch_folder)
    : program_{std::move(program)},
      settings_{std::move(settings)},
      scratch_folder_{scratch_folder},
      first_port_{std::move(port)},
      port_endpoint_{first_port_ ? endpoint_of(first_port_) : ""} {
  start_process();
}

HeadSupervisor::~HeadSupervisor() {
  stop_.notify();
  if (thread_.joinable()) thread_.join();
}

void HeadSupervisor::start(Listener listener) {
  listener_ = std::move(listener);
  thread_ = quiet_thread("troupe-restart", [this] { supervise(); });
}

void HeadSupervisor::start_process() {
  std::array<Fd, 2> link = socket_pair();
  const Fd settings = shared_memory_with("troupe-settings", wire::encode(settings_));
  Spawn spawn{.executable = program_->held_path(),
              .arguments = program_->arguments,
              .environment = current_environment(),
              .descriptors = {{head_descriptor::link, link[1].get()},
                              {head_descriptor::settings, settings.get()},
                              {head_descriptor::first_journal_file, journal_[0].get()},
                              {head_descriptor::second_journal_file, journal_[1].get()}}};
  Fd port = std::move(first_port_);  // Only the head keeps it open.
  if (!port_endpoint_.empty()) {
    if (!port) port = listen_at(port_endpoint_);
    spawn.descriptors[head_descriptor::listener] = port.get();
    spawn.descriptors[head_descriptor::accepted] = accepted_[1].get();
  }
  scratch_folder_.restore();
  program_->libraries.link_replaced(spawn, scratch_folder_.path() + "/libraries.head");
  spawn.set_variable(role_variable, head_role);
  head_.emplace(spawn);
  link_ = std::move(link[0]);
}

void HeadSupervisor::supervise() {
  for (Duration pause{};; pause = longer(pause)) {
    const Time started = std::chrono::steady_clock::now();
    listener_.on_link(std::move(link_));
    if (!await_death()) return;
    const std::string ending = head_->finish();
    if (settings_.grace == Duration::zero() ||
        ending == fmt::format("exited with status {}", head_fatal_status)) {
      listener_.on_head_gone("the head " + ending);
      return;
    }
    if (std::chrono::steady_clock::now() - started > stable_head_time) pause = {};
    if (!restart(pause)) return;
    std::fprintf(stderr, "troupe: the head %s, and has been started again\n", ending.c_str());
  }
}

bool HeadSupervisor::await_death() {
  while (true) {
    std::array<pollfd, 3> events{{{.fd = stop_.descriptor(), .events = POLLIN},
                                  {.fd = head_->exit_signal().get(), .events = POLLIN},
                                  {.fd = accepted_[0].get(), .events = POLLIN}}};
    poll(events.data(), events.size(), -1);
    if (events[0].revents != 0 || events[1].revents != 0) return events[0].revents == 0;
    try {
      std::string note(1, '\0');
      if (Fd socket = receive_descriptor(accepted_[0], note)) listener_.on_caller(std::move(socket));
    } catch (const IoError&) {
      poll(nullptr, 0, 10);  // Until a descriptor is free.
    }
  }
}

/// It never gives up. The node does, when the grace is over.
bool HeadSupervisor::restart(Duration pause) {
  for (std::string last_failure;; pause = longer(pause)) {
    pollfd stop{.fd = stop_.descriptor(), .events = POLLIN};
    if (poll(&stop, 1, static_cast<int>(pause / std::chrono::milliseconds{1})) > 0) return false;
    try {
      start_process();
      return true;
    } catch (const Error& error) {
      if (std::exchange(last_failure, error.what()) != error.what())
        std::fprintf(stderr, "troupe: cannot start the head again: %s; still trying\n", error.what());
    }
  }
}

}  // namespace troupe::detail
