#include "head/head_main.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <vector>

#include "head/journaled_head.hpp"
#include "system/quiet_thread.hpp"
#include "system/socket.hpp"

namespace troupe::detail {
namespace {

constexpr std::size_t head_read_bytes = std::size_t{64} << 10U;

/// What a service starts must not keep the head's port or link open.
Fd own_descriptor(int number) {
  fcntl(number, F_SETFD, FD_CLOEXEC);
  return Fd{number};
}

void pass_on_connections(const Fd& listener, const Fd& to_node) {
  while (true) {
    try {
      if (const Fd socket = accept_or_pause(listener)) send_descriptor(to_node, socket, "c");
    } catch (const Error&) {  // NOLINT(*-empty-catch): the caller sees its connection close, and tries again.
    }
  }
}

int milliseconds_until(Time time) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(time - std::chrono::steady_clock::now());
  return static_cast<int>(std::clamp<std::int64_t>(left.count(), 0, 60'000));
}

/// Returns when node 1 hangs up.
void serve_link(JournaledHead& head, const Fd& link) {
  std::vector<char> chunk(head_read_bytes);
  std::string output;
  std::string_view unsent;
  while (true) {
    if (unsent.empty()) {
      output = head.take_output();
      unsent = output;
    }
    if (!unsent.empty()) {
      const ssize_t sent = send(link.get(), unsent.data(), unsent.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
      if (sent > 0) unsent.remove_prefix(static_cast<std::size_t>(sent));
      if (unsent.empty()) continue;
    }
    pollfd watched{.fd = link.get(), .events = POLLIN};
    if (!unsent.empty()) watched.events |= POLLOUT;
    poll(&watched, 1, milliseconds_until(head.next_alarm()));

    const ssize_t count = recv(link.get(), chunk.data(), chunk.size(), MSG_DONTWAIT);
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) return;
    const Time now = std::chrono::steady_clock::now();
    if (count > 0) head.on_data({chunk.data(), static_cast<std::size_t>(count)}, now);
    if (now >= head.next_alarm()) head.on_time(now);
  }
}

/// A restarted head needs no archive to go on, so one that cannot be opened just then fails only its writes.
class LazyArchive final : public ActorArchive {
 public:
  explicit LazyArchive(std::string path) : path_{std::move(path)} {}

  void save(const ArchivedActor& actor) override { opened().save(actor); }
  void erase(const std::string& name_space, const std::string& name) override {
    opened().erase(name_space, name);
  }
  std::vector<ArchivedActor> load() override { return opened().load(); }

 private:
  ActorArchive& opened() {
    if (!archive_) archive_ = open_actor_archive(path_);
    return *archive_;
  }

  std::string path_;
  std::unique_ptr<ActorArchive> archive_;
};

[[noreturn]] void serve_as_head(const HeadSettings& settings, const Fd& link, Journal& journal) {
  try {
    LazyArchive archive{settings.state_folder + "/actors.db"};
    JournaledHead head{journal,
                       {settings.state_folder.empty() ? nullptr : &archive, settings.grace},
                       std::chrono::steady_clock::now()};
    serve_link(head, link);
  } catch (const std::bad_alloc&) {
    std::fputs("troupe: the head is out of memory\n", stderr);
    _exit(1);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "troupe: the head cannot go on: %s\n", error.what());
  }
  _exit(head_fatal_status);  // The program's static destructors are none of the head's business.
}

/// Slurm and service managers send these to every process at once. The head ends with its node.
void outlive_stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGINT}) sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

}  // namespace

void run_head(const std::function<void(const std::string& node_socket)>& service) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  prctl(PR_SET_NAME, "troupe-head");
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  outlive_stop_signals();
  const Fd link = own_descriptor(head_descriptor::link);
  FileJournal journal{{own_descriptor(head_descriptor::first_journal_file),
                       own_descriptor(head_descriptor::second_journal_file)}};
  HeadSettings settings;
  try {
    settings = wire::decode<HeadSettings>(
        read_all(Fd{head_descriptor::settings}, "cannot read the head's settings"));
    if (!settings.state_folder.empty()) {
      quiet_thread("troupe-port", [listener = own_descriptor(head_descriptor::listener),
                                   to_node = own_descriptor(head_descriptor::accepted)] {
        pass_on_connections(listener, to_node);
      }).detach();
    }
    if (!service) serve_as_head(settings, link, journal);
    quiet_thread("troupe-head", [&] { serve_as_head(settings, link, journal); }).detach();
    service(settings.node_socket);
    while (true) pause();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "troupe: the head has failed: %s\n", error.what());
    _exit(1);
  }
}

}  // namespace troupe::detail
