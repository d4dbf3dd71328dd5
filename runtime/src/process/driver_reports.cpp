#include "process/driver_reports.hpp"

namespace troupe::detail {
namespace {

constexpr std::size_t report_overhead_bytes = 64;
constexpr std::size_t bytes_per_receipt = std::size_t{64} << 10U;
constexpr int max_missing_receipts = 4;

}  // namespace

void DriverReports::send(Log warning) {
  if (is_receipt_due(warning.records.at(0).text.size())) warning.worker = loop_.transport().self();
  loop_.transport().send(driver_, warning);
  loop_.wait([this] { return !is_far_ahead(); }, never);
}

void DriverReports::send_at_once(std::string warning) {
  const Log log = Log::warning(std::move(warning));
  loop_.transport().send(driver_, log);
  if (actor_log_)
    loop_.transport().send(actor_logs_address, AppendActorLog{{}, *actor_log_, log, driver_gone_});
}

void DriverReports::copy_to(ActorName log) {
  actor_log_ = std::move(log);
  watcher_.watch(driver_);
}

void DriverReports::send(const Span& span) {
  loop_.transport().send(driver_, span);
  if (is_receipt_due(span.name.size()))
    loop_.transport().send(driver_, Log{.worker = loop_.transport().self()});
}

bool DriverReports::is_receipt_due(std::size_t bytes) {
  reported_bytes_ += bytes + report_overhead_bytes;
  if (reported_bytes_ < bytes_per_receipt || loop_.transport().self() == driver_ || driver_gone_)
    return false;
  reported_bytes_ = 0;
  ++missing_receipts_;
  watcher_.watch(driver_);
  return true;
}

bool DriverReports::is_far_ahead() const {
  return missing_receipts_ >= max_missing_receipts && !driver_gone_ && !loop_.disconnection();
}

void DriverReports::on(Address /*from*/, const LogPrinted& /*message*/) {
  --missing_receipts_;
  loop_.changed();
}

}  // namespace troupe::detail
