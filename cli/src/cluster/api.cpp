#include "api.hpp"

#include <troupe/actors/cluster.hpp>
#include <troupe/actors/cluster_state.hpp>
#include <troupe/runtime/durable_state.hpp>

#include "cluster_report.hpp"
#include "dashboard_files.hpp"
#include "head_patience.hpp"
#include "options.hpp"
#include "refusal.hpp"
#include "text.hpp"
#include "zip.hpp"

#include <fmt/core.h>
#include <openssl/crypto.h>
#include <strings.h>

#include <semaphore>

namespace troupe::cli {
namespace {

constexpr std::uint64_t largest_job_request = 1 << 20;
constexpr std::size_t longest_submit_key = 64;
constexpr std::size_t output_piece_bytes = 1 << 20;
constexpr std::chrono::seconds output_patience{1};
/// Leaves threads for other requests.
constexpr int most_followers = http_threads - 32;

HttpResponse json_response(const Json& value) {
  return {.type = "application/json", .body = json_text(value)};
}

HttpResponse page_response(std::string type, std::string_view content) {
  return {.type = std::move(type) + "; charset=utf-8",
          .body = std::string{content},
          .headers = {
              {"Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'; form-action 'none'"}}};
}

std::string readable_text(const LogPiece& piece) {
  if (piece.skipped == 0) return piece.bytes;
  return fmt::format("[troupe: {} earlier bytes are past the log's limit]\n{}", piece.skipped, piece.bytes);
}

class Api {
 public:
  Api(const Context& context, JobManager& jobs, const ServiceSettings& settings)
      : context_{context},
        jobs_{jobs},
        token_hash_{sha256_hex(settings.token)},
        grace_{std::chrono::ceil<std::chrono::seconds>(settings.head_grace)} {}

  HttpResponse answer(const HttpRequest& request) {
    const std::vector<std::string> path = request.path();
    if (request.method() == "GET" && path.size() <= 1) {
      if (path.empty()) return page_response("text/html", dashboard_html);
      if (path[0] == "dashboard.js") return page_response("text/javascript", dashboard_js);
      if (path[0] == "dashboard.css") return page_response("text/css", dashboard_css);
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
  struct Call {
    const HttpRequest& request;
    std::string name;  ///< The part of the path that the route has as `*`.
  };
  struct Route {
    std::string_view method;
    std::string_view pattern;
    HttpResponse (Api::*answer)(const Call&);
  };

  HttpResponse route(const HttpRequest& request, const std::vector<std::string>& path) {
    static constexpr auto routes = std::to_array<Route>({
        {"GET", "api/version", &Api::version},
        {"GET", "api/packages/gcs/*", &Api::find_package},
        {"PUT", "api/packages/gcs/*", &Api::add_package},
        {"POST", "api/jobs", &Api::submit},
        {"GET", "api/jobs", &Api::list_jobs},
        {"GET", "api/jobs/*", &Api::find_job},
        {"DELETE", "api/jobs/*", &Api::erase},
        {"POST", "api/jobs/*/stop", &Api::stop},
        {"GET", "api/jobs/*/logs", &Api::logs},
        {"GET", "api/jobs/*/logs/tail", &Api::tail},
        {"GET", "api/jobs/*/output", &Api::output},
        {"GET", "api/jobs/*/metrics", &Api::plot},
        {"GET", "api/cluster", &Api::status},
        {"GET", "api/cluster/*", &Api::list},
        {"POST", "api/cluster/nodes/*/drain", &Api::drain},
        {"GET", "api/actors/log", &Api::log_of_actor},
        {"GET", "api/state", &Api::states},
        {"POST", "api/state/erase", &Api::erase_one_state},
        {"GET", "api/state/backup", &Api::backup},
        {"GET", "metrics", &Api::prometheus},
    });
    std::string allowed;
    for (const Route& candidate : routes) {
      Call call{request};
      const auto fits = [&](std::string_view wanted, const std::string& part) {
        if (wanted == "*") call.name = part;
        return wanted == "*" || wanted == part;
      };
      if (!std::ranges::equal(split(candidate.pattern, '/'), path, fits)) continue;
      if (candidate.method == request.method()) return (this->*candidate.answer)(call);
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
    return CRYPTO_memcmp(sha256_hex(given.substr(scheme.size())).data(), token_hash_.data(),
                         token_hash_.size()) == 0;
  }

  /// The right to keep a thread waiting for output; null if too many do.
  std::shared_ptr<void> take_seat() {
    if (!seats_.try_acquire()) return nullptr;
    return {this, [](Api* api) { api->seats_.release(); }};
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
    return json_response({{"logs", readable_text(jobs_.output(call.name, 0, SIZE_MAX).piece)}});
  }

  HttpResponse tail(const Call& call) {
    std::ignore = jobs_.find(call.name);
    const std::shared_ptr<void> seat = take_seat();
    if (!seat)
      throw RequestRefused{fmt::format("{} clients follow logs already, which is the limit", most_followers)};
    return {.stream = [this, seat, id = call.name](const WebSocket& socket) {
      std::string unsent;
      for (JobOutput found; !found.ended;) {
        found = jobs_.output(id, found.piece.next, output_piece_bytes / 16, output_patience);
        if (!found.ended && jobs_.has_left()) throw Disconnected{"the head is restarting"};
        unsent += readable_text(found.piece);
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
    const std::shared_ptr<void> seat = call.request.parameter("wait") == "1" ? take_seat() : nullptr;
    const JobOutput found =
        jobs_.output(call.name, offset, output_piece_bytes, output_patience * (seat ? 1 : 0));
    return {.type = "application/octet-stream",
            .body = readable_text(found.piece),
            .headers = {{"Troupe-Next-Offset", std::to_string(found.piece.next)},
                        {"Troupe-Ended", found.ended ? "1" : "0"}}};
  }

  HttpResponse plot(const Call& call) { return json_response(plot_points(jobs_.metrics(call.name))); }

  HttpResponse status(const Call& /*call*/) { return json_response(status_report(context_, jobs_.list())); }

  HttpResponse list(const Call& call) {
    return json_response(list_report(context_, call.name, call.request.parameter("all") == "1"));
  }

  static std::string name_in(const Call& call) {
    const std::optional<std::string> name = call.request.parameter("name");
    if (!name) throw InvalidArgument{"this route needs the parameter `name`"};
    return *name;
  }

  HttpResponse log_of_actor(const Call& call) {
    return {.type = "application/octet-stream",
            .body = actor_log(context_, name_in(call), call.request.parameter("namespace").value_or(""))};
  }

  HttpResponse states(const Call& /*call*/) { return json_response(states_report(context_)); }

  HttpResponse erase_one_state(const Call& call) {
    erase_state(context_, name_in(call), call.request.parameter("namespace").value_or(""));
    return json_response({{"erased", true}});
  }

  HttpResponse backup(const Call& call) {
    detail::BackupPiece piece =
        detail::read_backup(context_, parse_count("`backup`", call.request.parameter("backup").value_or("0")),
                            parse_count("`offset`", call.request.parameter("offset").value_or("0")));
    return {.type = "application/octet-stream",
            .body = std::move(piece.bytes),
            .headers = {{"Troupe-Backup", std::to_string(piece.backup)},
                        {"Troupe-Backup-Size", std::to_string(piece.size)}}};
  }

  HttpResponse drain(const Call& call) {
    const std::uint64_t node = parse_count("the node's id", call.name);
    if (!std::in_range<std::uint32_t>(node)) throw NotFound{"there is no node " + call.name};
    drain_node(context_, static_cast<NodeId>(node));
    return json_response({{"draining", true}});
  }

  HttpResponse prometheus(const Call& /*call*/) {
    return {.type = "text/plain; version=0.0.4; charset=utf-8",
            .body = prometheus_report(context_, jobs_.list())};
  }

  const Context& context_;
  JobManager& jobs_;
  std::string token_hash_;
  std::chrono::seconds grace_;
  std::counting_semaphore<> seats_{most_followers};
};

}  // namespace

HttpServer::Handler make_api(const Context& context, JobManager& jobs, const ServiceSettings& settings) {
  return [api = std::make_shared<Api>(context, jobs, settings)](const HttpRequest& request) {
    return api->answer(request);
  };
}

}  // namespace troupe::cli
