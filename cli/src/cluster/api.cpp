#include "api.hpp"

#include "cluster_report.hpp"
#include "cluster_routes.hpp"
#include "dashboard_files.hpp"
#include "head_retry_policy.hpp"
#include "options.hpp"
#include "refusal.hpp"
#include "text.hpp"
#include "zip.hpp"

#include <fmt/core.h>
#include <strings.h>

#include <semaphore>

namespace troupe::cli {
namespace {

constexpr std::uint64_t largest_job_request = 1 << 20;
constexpr std::size_t longest_submit_key = 64;
constexpr std::size_t output_chunk_bytes = 1 << 20;
constexpr std::chrono::seconds output_timeout{1};
/// Leaves threads for other requests.
constexpr int max_followers = http_threads - 32;

HttpResponse page_response(std::string type, std::string_view content) {
  return {.type = std::move(type) + "; charset=utf-8",
          .body = std::string{content},
          .headers = {
              {"Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'; form-action 'none'"}}};
}

std::string readable_text(const LogChunk& chunk) {
  if (chunk.skipped == 0) return chunk.bytes;
  return fmt::format("[troupe: {} earlier bytes are past the log's limit]\n{}", chunk.skipped, chunk.bytes);
}

class Api {
 public:
  Api(const Context& context, JobManager& jobs, const Autoscaler* autoscaler, const ServiceSettings& settings)
      : context_{context},
        jobs_{jobs},
        routes_{cluster_routes(context, jobs, autoscaler)},
        token_hash_{sha256_hex(settings.token)},
        grace_{std::chrono::ceil<std::chrono::seconds>(settings.head_grace)} {
    add_job_routes();
  }

  HttpResponse answer(const HttpRequest& request) {
    const std::vector<std::string> path = request.path();
    if (request.method() == "GET" && path.size() <= 1) {
      const std::string name = path.empty() ? "dashboard.html" : path[0];
      if (name == "healthz") return {.body = "ok\n"};
      const auto* file = std::ranges::find(dashboard_files, name, &DashboardFile::name);
      if (file != dashboard_files.end()) return page_response(std::string{file->type}, file->content);
    }
    if (!has_token(request)) {
      return {
          .status = 401,
          .body =
              "the token is missing or wrong. It is in the file `token` in the head's TROUPE_HOME, and HTTP "
              "takes it as \"Authorization: Bearer TOKEN\"",
          .headers = {{"WWW-Authenticate", "Bearer"}}};
    }
    HttpResponse response = route(request, path);
    response.headers[head_grace_header] = std::to_string(grace_.count());
    return response;
  }

 private:
  using Call = RouteCall;

  void add_job_routes() {
    const auto add = [this](std::string_view method, std::string_view pattern,
                            HttpResponse (Api::*answer)(const Call&)) {
      routes_.push_back({method, pattern, std::bind_front(answer, this)});
    };
    add("GET", "api/version", &Api::version);
    add("GET", "api/packages/gcs/*", &Api::find_package);
    add("PUT", "api/packages/gcs/*", &Api::add_package);
    add("POST", "api/jobs", &Api::submit);
    add("GET", "api/jobs", &Api::list_jobs);
    add("GET", "api/jobs/*", &Api::find_job);
    add("DELETE", "api/jobs/*", &Api::erase);
    add("POST", "api/jobs/*/stop", &Api::stop);
    add("GET", "api/jobs/*/logs", &Api::logs);
    add("GET", "api/jobs/*/logs/tail", &Api::tail);
    add("GET", "api/jobs/*/output", &Api::output);
    add("GET", "api/jobs/*/metrics", &Api::plot);
  }

  HttpResponse route(const HttpRequest& request, const std::vector<std::string>& path) {
    std::string allowed;
    for (const Route& candidate : routes_) {
      Call call{request};
      const auto fits = [&](std::string_view wanted, const std::string& part) {
        if (wanted == "*") call.name = part;
        return wanted == "*" || wanted == part;
      };
      if (!std::ranges::equal(split(candidate.pattern, '/'), path, fits)) continue;
      if (candidate.method == request.method()) return candidate.answer(call);
      allowed.append(allowed.empty() ? "" : ", ").append(candidate.method);
    }
    if (allowed.empty()) throw NotFound{"the head has no such route"};
    return {.status = 405, .body = "this route takes " + allowed, .headers = {{"Allow", allowed}}};
  }

  [[nodiscard]] bool has_token(const HttpRequest& request) const {
    // A proxy may use the first header for itself.
    return holds_token(request.header("Authorization")) || holds_token(request.header("X-Ray-Authorization"));
  }

  [[nodiscard]] bool holds_token(std::string_view header) const {
    constexpr std::string_view scheme = "Bearer ";
    const std::string given{header};
    if (strncasecmp(given.c_str(), scheme.data(), scheme.size()) != 0) return false;
    return detail::constant_time_equal(sha256_hex(given.substr(scheme.size())), token_hash_);
  }

  /// Reserves one of the threads that may wait for a job's output. Returns null if all are taken.
  std::shared_ptr<void> reserve_follower_thread() {
    if (!follower_threads_.try_acquire()) return nullptr;
    return {this, [](Api* api) { api->follower_threads_.release(); }};
  }

  /// Clients look at `ray_version` to see which fields they may send.
  HttpResponse version(const Call& /*call*/) {
    return json_response(
        {{"version", "4"}, {"ray_version", "2.54.0"}, {"ray_commit", ""}, {"session_name", "troupe"}});
  }

  HttpResponse find_package(const Call& call) {
    if (!jobs_.packages().has(call.name)) throw NotFound{"there is no package " + call.name};
    return {};
  }

  HttpResponse add_package(const Call& call) {
    jobs_.packages().add(call.name, call.request.read_body(largest_zip));
    return {};
  }

  HttpResponse submit(const Call& call) {
    JobRequest request = parse_job_request(call.request.read_body(largest_job_request));
    const std::string key = call.request.parameter("key").value_or("");
    const auto fits = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '-'; };
    if (key.size() > longest_submit_key || !std::ranges::all_of(key, fits)) {
      throw InvalidArgument{fmt::format("`key` has at most {} letters, digits and '-'", longest_submit_key)};
    }
    const std::string id = jobs_.submit(std::move(request), key);
    return json_response({{"job_id", id}, {"submission_id", id}});
  }

  HttpResponse list_jobs(const Call& /*call*/) {
    std::vector<Job> jobs = jobs_.list();
    explain_pending(context_, jobs);
    Json details = Json::array();
    for (const Job& job : jobs) details.push_back(details_of(job));
    return json_response(details);
  }

  HttpResponse find_job(const Call& call) {
    Job job = jobs_.find(call.name);
    explain_pending(context_, {&job, 1});
    return json_response(details_of(job));
  }

  HttpResponse erase(const Call& call) {
    jobs_.erase(call.name);
    return json_response({{"deleted", true}});
  }

  HttpResponse stop(const Call& call) { return json_response({{"stopped", jobs_.stop(call.name)}}); }

  HttpResponse logs(const Call& call) {
    return json_response({{"logs", readable_text(jobs_.output(call.name, 0, SIZE_MAX).chunk)}});
  }

  HttpResponse tail(const Call& call) {
    std::ignore = jobs_.find(call.name);
    const std::shared_ptr<void> reservation = reserve_follower_thread();
    if (!reservation)
      throw RequestRefused{fmt::format("{} clients follow logs already, which is the limit", max_followers)};
    return {.stream = [this, reservation, id = call.name](const WebSocket& socket) {
      std::string unsent;
      for (JobOutput found; !found.ended;) {
        found = jobs_.output(id, found.chunk.next, output_chunk_bytes / 16, output_timeout);
        if (!found.ended && jobs_.has_left()) throw Disconnected{"the head is restarting"};
        unsent += readable_text(found.chunk);
        std::string text = take_utf8(unsent);
        if (found.ended && !unsent.empty()) text += "\uFFFD";
        if (!text.empty() || !found.ended) socket.send(text);
      }
    }};
  }

  HttpResponse output(const Call& call) {
    std::uint64_t offset = parse_count("`offset`", call.request.parameter("offset").value_or("0"));
    if (const auto last = call.request.parameter("last")) {
      const std::uint64_t size = jobs_.output_size(call.name);
      offset = std::max(offset, size - std::min(size, parse_count("`last`", *last)));
    }
    const std::shared_ptr<void> reservation =
        call.request.parameter("wait") == "1" ? reserve_follower_thread() : nullptr;
    const JobOutput found =
        jobs_.output(call.name, offset, output_chunk_bytes, output_timeout * (reservation ? 1 : 0));
    return {.type = "application/octet-stream",
            .body = readable_text(found.chunk),
            .headers = {{"Troupe-Next-Offset", std::to_string(found.chunk.next)},
                        {"Troupe-Ended", found.ended ? "1" : "0"}}};
  }

  HttpResponse plot(const Call& call) { return json_response(plot_points(jobs_.metrics(call.name))); }

  const Context& context_;
  JobManager& jobs_;
  std::vector<Route> routes_;
  std::string token_hash_;
  std::chrono::seconds grace_;
  std::counting_semaphore<> follower_threads_{max_followers};
};

}  // namespace

HttpServer::Handler make_api(const Context& context, JobManager& jobs, const Autoscaler* autoscaler,
                             const ServiceSettings& settings) {
  return [api = std::make_shared<Api>(context, jobs, autoscaler, settings)](const HttpRequest& request) {
    return api->answer(request);
  };
}

}  // namespace troupe::cli
