#include "service.hpp"

#include <troupe/actors/runtime.hpp>

#include "api.hpp"
#include "autoscaler/autoscaler.hpp"
#include "commands.hpp"
#include "service_channel.hpp"
#include "text.hpp"

#include <fmt/core.h>

#include <csignal>
#include <memory>
#include <thread>

namespace troupe::cli {
namespace {

constexpr std::chrono::seconds service_retry_interval{1};

/// The HTTP port, the jobs, and the runtime that both use. Its destructor leaves the jobs running.
/// After a restart, it manages the jobs even while it cannot have the port or the autoscaler.
class Service {
 public:
  Service(ServiceSettings settings, const std::string& address, const JobManager::Log& log,
          const JobManager::KeepStop& keep_stop)
      : settings_{std::move(settings)},
        log_{log},
        http_{listen_for_http()},
        runtime_{start(cluster_code(), {.address = address,
                                        .settings = {{record_calls_setting, "no"}},
                                        .log =
                                            [log](const LogRecord& record) {
                                              log(fmt::format("({}) {}", record.source, record.text));
                                            }})},
        jobs_{runtime_, settings_.jobs, log, keep_stop} {
    start_autoscaler();
    serve_api();
  }
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  ~Service() {
    jobs_.leave();
    if (http_) http_->serve(nullptr);
  }

  /// Returns on the daemon's order, with the jobs stopped, or when the daemon has gone.
  void run(const ServiceChannel& daemon) {
    for (std::uint64_t round = 0; !daemon.ready_within(200); ++round) {
      check_connected();
      if (round % 10 == 0) jobs_.erase_past_limit();
      if (round % 10 == 0 && start_autoscaler()) serve_api();
      if (http_) continue;
      http_ = listen_for_http();
      serve_api();
    }
    if (!daemon.receive()) return;
    if (autoscaler_) autoscaler_->stop_scaling();
    jobs_.stop_all();
    if (autoscaler_) autoscaler_->remove_all();
    check_connected();
  }

 private:
  /// Null if that fails after a restart.
  std::unique_ptr<HttpServer> listen_for_http() try {
    return std::make_unique<HttpServer>(settings_.bind, settings_.http_port, settings_.certificate);
  } catch (const Error& error) {
    if (!settings_.is_restart) throw;
    if (std::exchange(http_failure_, error.what()) != error.what())
      log_(fmt::format("(troupe) the HTTP port is not served: {}; still trying", error.what()));
    return nullptr;
  }

  /// Returns whether it has started one. After a restart, the files that it needs may be gone.
  bool start_autoscaler() try {
    if (autoscaler_ || settings_.autoscaler_file.empty()) return false;
    autoscaler_.emplace(
        runtime_, parse_autoscaler_config(settings_.autoscaler_config, settings_.autoscaler_file),
        settings_.jobs.address, ClusterAccess{settings_.jobs.cluster_name(), settings_.token}, log_);
    return true;
  } catch (const InvalidArgument& error) {
    if (!settings_.is_restart) throw;
    if (std::exchange(autoscaler_failure_, error.what()) != error.what())
      log_(fmt::format("(troupe) the cluster is not scaled: {}; still trying", error.what()));
    return false;
  }

  void serve_api() {
    if (http_) http_->serve(make_api(runtime_, jobs_, autoscaler_ ? &*autoscaler_ : nullptr, settings_));
  }

  void check_connected() const {
    if (!runtime_.connected()) throw Disconnected{"the head's process has lost its node"};
  }

  ServiceSettings settings_;
  JobManager::Log log_;
  std::string http_failure_;  ///< Of each, the last that was logged.
  std::string autoscaler_failure_;
  std::unique_ptr<HttpServer> http_;
  Runtime runtime_;
  JobManager jobs_;
  std::optional<Autoscaler> autoscaler_;
};

/// Returns false if it failed.
bool serve_daemon(const ServiceChannel& daemon, const std::string& address) {
  using Kind = ServiceMessage::Kind;
  const std::optional<ServiceMessage> settings = daemon.receive();
  if (!settings) return true;
  const auto fail = [&](ErrorCode code, const std::string& message) {
    daemon.send(Kind::Failed, static_cast<char>(code) + message);
    return false;
  };
  try {
    Service service{decode_settings(settings->text), address,
                    [&daemon](const std::string& line) { daemon.send(Kind::Log, line); },
                    [&daemon](std::int64_t job) { daemon.send(Kind::StopWanted, std::to_string(job)); }};
    daemon.send(Kind::Ready);
    service.run(daemon);
  } catch (const Error& error) {
    return fail(error.code(), error.what());
  } catch (const std::exception& error) {
    return fail(ErrorCode::Io, error.what());
  }
  daemon.send(Kind::Stopped);
  return true;
}

}  // namespace

void run_service(const std::string& address) {
  const std::string channel = variable(service_channel_variable).value_or("");
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on the size of files then acts as a full disk does.
  while (!serve_daemon(ServiceChannel{channel}, address)) std::this_thread::sleep_for(service_retry_interval);
}

}  // namespace troupe::cli
