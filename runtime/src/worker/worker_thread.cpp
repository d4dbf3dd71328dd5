#include "hosting/worker_thread.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include <utility>

#include "fibers/thread_origin.hpp"
#include "system/quiet_thread.hpp"
#include "system/socket.hpp"
#include "transport/io_loop.hpp"
#include "worker/executor.hpp"

namespace troupe::detail {
namespace {

class ThreadHost final : public WorkerHost {
 public:
  explicit ThreadHost(std::function<void()> on_exit) : on_exit_{std::move(on_exit)} {}
  void exit(int /*status*/) override { on_exit_(); }
  /// Its node cannot be lost without the head, so its actors may always run.
  void pause_while(const std::function<bool()>& /*is_overdue*/) override {}

 private:
  std::function<void()> on_exit_;
};

}  // namespace

WorkerThread::WorkerThread(const CodeTable& code, std::string endpoint, Address self,
                           std::function<void(ProcessGone)> on_gone)
    : endpoint_{std::move(endpoint)},
      self_{self},
      on_gone_{std::move(on_gone)},
      handed_over_{connect_to(endpoint_)},
      socket_{Fd::checked(fcntl(handed_over_.get(), F_DUPFD_CLOEXEC, 0), "cannot copy a descriptor")} {
  page_.serve_until = never.time_since_epoch().count();
  thread_ = quiet_thread("troupe-worker", [this, &code] { run(code); });
}

WorkerThread::~WorkerThread() {
  cut_off();
  thread_.join();
}

bool WorkerThread::calls_from_node(const std::string& endpoint) {
  return thread_origin.worker != nullptr && thread_origin.worker->endpoint_ == endpoint;
}

void WorkerThread::cut_off() const { shutdown(socket_.get(), SHUT_RDWR); }

std::optional<WorkerThread::RunningCall> WorkerThread::running_call() {
  const std::shared_ptr<Core> core = [this] {
    const std::lock_guard lock{mutex_};
    return core_.lock();
  }();
  if (!core) return std::nullopt;
  const EventLoop::Locked locked{core->loop};
  if (!page_.running) return std::nullopt;
  return RunningCall{page_.running, std::string{text_in(page_.running_name)}};
}

void WorkerThread::run(const CodeTable& code) noexcept {
  thread_origin.worker = this;
  try {
    NodeConnection connection = join_node(endpoint_, std::move(handed_over_), self_);
    const Welcome welcome = connection.welcome;
    const auto core = std::make_shared<Core>(code, welcome, std::make_shared<IoLoop>(std::move(connection)));
    {
      const std::lock_guard lock{mutex_};
      core_ = core;
    }
    ThreadHost host{[this] { report("was ended"); }};
    Executor executor{core, page_, host};
    serve(*core, executor);
    core->close();
  } catch (const std::exception& error) {
    cut_off();
    report(std::string{"failed: "} + error.what());
  }
  ended_ = true;
}

void WorkerThread::report(const std::string& ending) {
  const auto on_gone = std::exchange(on_gone_, nullptr);
  if (!on_gone) return;
  const std::string doing = page_.running ? " while running " + std::string{text_in(page_.running_name)} : "";
  on_gone({.process = self_, .culprit = page_.running, .report = "a worker's thread " + ending + doing});
}

}  // namespace troupe::detail
