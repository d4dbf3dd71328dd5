#include "service_control.hpp"

#include <fmt/core.h>

#include <csignal>
#include <cstdio>

namespace troupe::cli {
namespace {

constexpr std::chrono::milliseconds service_poll_interval{50};
constexpr std::chrono::seconds service_start_timeout{120};
/// Beyond the jobs' grace. It covers finding a silent node dead, and fits in the 30 s of `troupe stop`.
constexpr std::chrono::seconds service_stop_timeout{15};
/// For three calls of a provider: one that is under way, the list and the removals.
constexpr std::chrono::seconds machines_timeout{180};
constexpr std::chrono::seconds service_return_timeout{5};
/// Far more than the jobs that can be unfinished at once, and few enough for one message.
constexpr std::size_t max_stops_kept = 4096;

/// Not fmt::print, which throws if the daemon's log is on a full disk.
void log_for_head(const std::string& line) { std::fprintf(stderr, "%s\n", line.c_str()); }

}  // namespace

ServiceControl::ServiceControl(const ServiceListener& listener, ServiceSettings settings,
                               std::function<bool()> cluster_lives)
    : listener_{listener},
      cluster_lives_{std::move(cluster_lives)},
      settings_{std::move(settings)},
      thread_{[this](const std::stop_token& stop) { accept_services(stop); }} {
  const auto deadline = std::chrono::steady_clock::now() + service_start_timeout;
  std::unique_lock lock{mutex_};
  while (!settings_.is_restart) {
    if (failure_) failure_->raise();
    if (!cluster_lives_()) throw Disconnected{"the head ended as it started"};
    if (std::chrono::steady_clock::now() > deadline) {
      throw Timeout{
          fmt::format("the head's process was not ready within {} s", service_start_timeout.count())};
    }
    changed_.wait_for(lock, service_poll_interval);
  }
}

bool ServiceControl::stop() {
  std::unique_lock lock{mutex_};
  settings_.jobs.stopping = true;
  if (service_) service_->send(ServiceMessage::Kind::Stop);
  auto last_seen = std::chrono::steady_clock::now();
  const auto deadline = last_seen + settings_.jobs.limits.stop_grace + service_stop_timeout +
                        (settings_.autoscaler_file.empty() ? std::chrono::seconds{} : machines_timeout);
  while (!stopped_ && cluster_lives_()) {
    const auto now = std::chrono::steady_clock::now();
    if (service_) kill(service_->peer_pid(), SIGCONT);
    if (service_ && !failure_) last_seen = now;
    if (now > deadline || now > last_seen + service_return_timeout) break;
    changed_.wait_for(lock, service_poll_interval);
  }
  return stopped_;
}

void ServiceControl::accept_services(const std::stop_token& stop) {
  const int poll_ms = static_cast<int>(service_poll_interval.count());
  while (!stop.stop_requested()) {
    if (!service_) {
      std::optional<ServiceChannel> accepted = listener_.accept_within(poll_ms);
      if (!accepted) continue;
      const std::lock_guard lock{mutex_};
      service_ = std::move(accepted);
      service_->send(ServiceMessage::Kind::Settings, encode_settings(settings_));
      if (settings_.jobs.stopping) service_->send(ServiceMessage::Kind::Stop);
    }
    if (!service_->ready_within(poll_ms)) continue;
    const std::optional<ServiceMessage> message = service_->receive();
    const std::lock_guard lock{mutex_};
    if (message) {
      take(*message);
    } else {
      service_.reset();
    }
    changed_.notify_all();
  }
}

void ServiceControl::take(const ServiceMessage& message) {
  using Kind = ServiceMessage::Kind;
  if (message.kind == Kind::Log) log_for_head(message.text);
  if (message.kind == Kind::Stopped) stopped_ = true;
  if (message.kind == Kind::StopWanted) {
    std::vector<std::int64_t>& stops = settings_.jobs.stops_wanted;
    if (stops.size() == max_stops_kept) stops.erase(stops.begin());
    stops.push_back(std::stoll(message.text));
  }
  if (message.kind == Kind::Ready) {
    if (settings_.is_restart)
      log_for_head(fmt::format("(troupe) the head is back (pid {})", service_->peer_pid()));
    settings_.is_restart = true;
    failure_.reset();
  }
  if (message.kind == Kind::Failed && !message.text.empty()) {
    const std::string why = message.text.substr(1);
    if (settings_.is_restart && (!failure_ || failure_->what() != why))
      log_for_head(fmt::format("(troupe) jobs and the HTTP port are not served: {}; still trying", why));
    failure_.emplace(static_cast<ErrorCode>(message.text.front()), why);
  }
}

}  // namespace troupe::cli
