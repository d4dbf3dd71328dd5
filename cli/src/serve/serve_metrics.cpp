#include "serve_metrics.hpp"

#include <fmt/core.h>

namespace troupe::cli {
namespace {

struct ReplicaMetric {
  std::string_view name;
  std::string_view help;
  std::uint64_t (*of)(const train::ReplicaStatus&);
};

using Status = const train::ReplicaStatus&;

// clang-format off
constexpr auto replica_metrics = std::to_array<ReplicaMetric>({
    {"replica_ready", "Whether it has loaded", [](Status s) -> std::uint64_t { return s.ready ? 1 : 0; }},
    {"replica_requests", "Its unfinished requests", [](Status s) { return s.requests; }},
    {"cache_pages", "The pages of its key-value cache", [](Status s) { return s.engine.pages; }},
    {"cache_pages_used", "Those that running requests hold", [](Status s) { return s.engine.used_pages; }},
    {"prompt_tokens_total", "Tokens of prompts", [](Status s) { return s.engine.prompt_tokens; }},
    {"cached_tokens_total", "Those that its cache held", [](Status s) { return s.engine.cached_tokens; }},
    {"generated_tokens_total", "New tokens", [](Status s) { return s.engine.generated_tokens; }},
    {"preemptions_total", "Requests put back for lack of pages", [](Status s) { return s.engine.preemptions; }},
    {"replica_replacements_total", "Times that it was lost", [](Status s) { return s.replacements; }},
});
// clang-format on

std::string metric_heading(std::string_view name, std::string_view type, std::string_view help) {
  return fmt::format("# HELP troupe_serve_{0} {2}.\n# TYPE troupe_serve_{0} {1}\n", name, type, help);
}

}  // namespace

void ServeMetrics::count_response(int status) {
  const std::lock_guard lock{mutex_};
  ++responses_[status];
}

void ServeMetrics::note_first_token(std::chrono::duration<double> waited) {
  const std::lock_guard lock{mutex_};
  ++first_tokens_;
  first_token_seconds_ += waited.count();
  for (std::size_t bucket = 0; bucket < first_token_bounds.size(); ++bucket) {
    if (waited.count() <= first_token_bounds.at(bucket)) ++first_tokens_within_.at(bucket);
  }
}

std::string ServeMetrics::text(const train::PoolStatus& pool) const {
  std::string text = metric_heading("queued_requests", "gauge", "Requests that wait for a replica");
  text += fmt::format("troupe_serve_queued_requests {}\n", pool.queued);
  for (const ReplicaMetric& metric : replica_metrics) {
    text += metric_heading(metric.name, metric.name.ends_with("_total") ? "counter" : "gauge", metric.help);
    for (std::size_t index = 0; index < pool.replicas.size(); ++index)
      text += fmt::format("troupe_serve_{}{{replica=\"{}\"}} {}\n", metric.name, index,
                          metric.of(pool.replicas[index]));
  }

  const std::lock_guard lock{mutex_};
  text += metric_heading("requests_total", "counter", "Requests for completions, by their HTTP status");
  for (const auto& [status, count] : responses_)
    text += fmt::format("troupe_serve_requests_total{{status=\"{}\"}} {}\n", status, count);
  text += metric_heading("first_token_seconds", "histogram", "The time from a request to its first token");
  const auto bucket = [](const auto& bound, std::uint64_t count) {
    return fmt::format("troupe_serve_first_token_seconds_bucket{{le=\"{}\"}} {}\n", bound, count);
  };
  for (std::size_t index = 0; index < first_token_bounds.size(); ++index)
    text += bucket(first_token_bounds.at(index), first_tokens_within_.at(index));
  return text + bucket("+Inf", first_tokens_) +
         fmt::format("troupe_serve_first_token_seconds_sum {}\ntroupe_serve_first_token_seconds_count {}\n",
                     first_token_seconds_, first_tokens_);
}

}  // namespace troupe::cli
