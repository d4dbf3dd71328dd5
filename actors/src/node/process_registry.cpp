#include "node/process_registry.hpp"

#include <algorithm>

namespace troupe::detail {
namespace {

constexpr std::size_t death_reports_kept = 256;

}  // namespace

void ProcessRegistry::tell_drivers(const Log& log) {
  for (const auto& [process, watchers] : watchers_) {
    if (process.is_driver()) transport_.send(process, log);
  }
}

void ProcessRegistry::announce_death(const Death& death) {
  const ProcessGone& gone = death.gone;
  const auto entry = watchers_.extract(gone.process);
  if (!entry) return;
  for (const Address watcher : entry.mapped()) tell_of_death(watcher, death);
  for (auto& [process, watchers] : watchers_) watchers.erase(gone.process);
  recent_deaths_.push_front(death);
  if (recent_deaths_.size() > death_reports_kept) recent_deaths_.pop_back();
}

void ProcessRegistry::tell_of_death(Address watcher, const Death& death) {
  if (death.out_of_memory) transport_.send(watcher, *death.out_of_memory);
  transport_.send(watcher, death.gone);
}

void ProcessRegistry::on(Address from, const Watch& message) {
  if (const auto live = watchers_.find(message.process); live != watchers_.end()) {
    live->second.insert(from);
    return;
  }
  const auto recent = std::ranges::find_if(
      recent_deaths_, [&](const Death& death) { return death.gone.process == message.process; });
  tell_of_death(from, recent != recent_deaths_.end()
                          ? *recent
                          : Death{.gone = {.process = message.process, .report = "it ended some time ago"}});
}

}  // namespace troupe::detail
