#include "monitoring/process_meter.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>

#include "system/kernel_files.hpp"

namespace troupe::detail {
namespace {

/// A shorter one would mostly show how the scheduler takes turns.
constexpr Duration shortest_cpu_window = std::chrono::milliseconds{500};

std::uint64_t field_of(std::string_view fields, int index) {
  return leading_number(nth_word(fields, index)).value_or(0);
}

Duration cpu_time_of(int pid) {
  clockid_t clock{};
  timespec time{};
  if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &time) != 0) return {};
  return std::chrono::seconds{time.tv_sec} + std::chrono::nanoseconds{time.tv_nsec};
}

Duration reaped_cpu_time_of(int pid) {
  const Duration tick = Duration{std::chrono::seconds{1}} / sysconf(_SC_CLK_TCK);
  const std::uint64_t ticks = reaped_ticks_in(read_kernel_file(fmt::format("/proc/{}/stat", pid)));
  return tick * static_cast<Duration::rep>(ticks);
}

}  // namespace

std::uint64_t reaped_ticks_in(std::string_view stat) {
  // Counted from the end of the name, which can hold anything.
  constexpr int user_ticks = 14;
  constexpr int system_ticks = 15;
  const std::string_view fields = stat.substr(std::min(stat.rfind(')'), stat.size()));
  return field_of(fields, user_ticks) + field_of(fields, system_ticks);
}

ProcessTotals ProcessTotals::of(std::span<const int> pids) {
  const auto page = static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
  ProcessTotals totals;
  for (const int pid : pids) {
    const std::string pages = read_kernel_file(fmt::format("/proc/{}/statm", pid));
    const std::uint64_t resident = field_of(pages, 1) * page;
    const std::uint64_t shared = std::min(field_of(pages, 2) * page, resident);
    totals += {cpu_time_of(pid), reaped_cpu_time_of(pid), resident - shared, shared};
  }
  return totals;
}

ProcessTotals& ProcessTotals::operator+=(const ProcessTotals& other) {
  cpu += other.cpu;
  reaped_cpu += other.reaped_cpu;
  private_bytes += other.private_bytes;
  shared_bytes = std::max(shared_bytes, other.shared_bytes);
  return *this;
}

Usage ProcessMeter::measure(Address subject, const ProcessTotals& totals, Time started, Time now) {
  const auto [entry, is_new] = samples_.try_emplace(subject, Sample{.time = started});
  Sample& last = entry->second;
  // The total dips when an orphan ends, or a child's exact time turns into whole ticks at its parent.
  last.lost = std::max(last.lost, last.cpu - totals.cpu - totals.reaped_cpu);
  const Duration cpu = totals.cpu + totals.reaped_cpu + last.lost;
  if (now > last.time && (is_new || now - last.time >= shortest_cpu_window)) {
    const std::chrono::duration<double> used = cpu - last.cpu;
    last = {.time = now, .cpu = cpu, .percent = 100 * (used / (now - last.time)), .lost = last.lost};
  }
  last.seen = now;
  return {last.percent, std::chrono::duration<double>{cpu}.count(),
          totals.private_bytes + totals.shared_bytes};
}

void ProcessMeter::forget_before(Time time) {
  std::erase_if(samples_, [&](const auto& entry) { return entry.second.seen < time; });
}

}  // namespace troupe::detail
