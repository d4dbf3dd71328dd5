#include "submission.hpp"

#include <troupe/runtime/error.hpp>

#include "json.hpp"
#include "package_store.hpp"
#include "text.hpp"
#include "zip.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <thread>

namespace troupe::cli {
namespace {

std::map<std::string, std::string> assignments_in(std::string_view option,
                                                  const std::vector<std::string>& given) {
  std::map<std::string, std::string> values;
  for (const std::string& text : given) {
    auto [name, value] = parse_assignment(option, text);
    values[name] = std::move(value);
  }
  return values;
}

std::string upload_package(const HeadClient& head, const std::string& zip) {
  std::string name = fmt::format("{}{}.zip", hashed_package_prefix, sha256_hex(zip));
  const std::string route = "/api/packages/gcs/" + name;
  try {
    head.call("GET", route);
  } catch (const NotFound&) {
    fmt::print(stderr, "Uploading the working folder ({}).\n", bytes_text(zip.size()));
    head.call("PUT", route, zip);
  }
  return name;
}

}  // namespace

JobFlags::JobFlags(Options& parser) : parser_{parser} {
  parser.optional("--working-dir", folder_, "A folder to upload; the command runs in a copy of it")
      .repeated("--exclude", excluded_, "A glob of names or paths in that folder to leave out")
      .repeated("--env", variables_, "NAME=VALUE for the command and its workers")
      .optional("--id", id_, "The job's id; by default one is made up")
      .optional("--cpus", cpus_, "CPUs to hold for the command itself; its tasks ask for their own")
      .optional("--gpus", gpus_, "GPUs to hold for it")
      .optional("--memory", memory_, "Memory to reserve for it, such as 4G")
      .repeated("--resource", resources_, "NAME=AMOUNT of a custom resource to hold for it")
      .repeated("--label", labels_, "NAME=VALUE that its node must have")
      .optional("--priority", priority_,
                "Of the jobs that wait for resources, the highest starts first; 0 by default")
      .optional("--retries", retries_, "How many times to run it again if it fails or its node is lost")
      .optional("--time-limit", time_limit_, "Seconds after which a try is stopped, and counts as failed");
}

bool JobFlags::parse(Arguments arguments) {
  const auto dashes = std::ranges::find(arguments, std::string_view{"--"});
  const std::string advice = "give the job's command after `--`, as in `-- ./program 3`";
  try {
    if (!parser_.parse({arguments.begin(), dashes})) return false;
  } catch (const InvalidArgument& error) {
    if (dashes != arguments.end()) throw;
    throw InvalidArgument{advice + ". " + error.what()};
  }
  if (arguments.end() - dashes < 2) throw InvalidArgument{advice};
  if (!folder_ && !excluded_.empty()) throw InvalidArgument{"--exclude needs --working-dir"};
  command_.assign(dashes + 1, arguments.end());
  return true;
}

JobRequest JobFlags::request() const {
  JobRequest request{.id = id_.value_or(""),
                     .command = shell_words(command_),
                     .variables = assignments_in("--env", variables_),
                     .resources = {.cpus = parse_amount("--cpus", cpus_.value_or("0")),
                                   .gpus = parse_amount("--gpus", gpus_.value_or("0")),
                                   .memory = parse_size("--memory", memory_.value_or("0"))},
                     .labels = assignments_in("--label", labels_)};
  for (const auto& [name, amount] : assignments_in("--resource", resources_)) {
    request.resources.custom[name] = parse_amount("--resource", amount);
  }
  request.retries = static_cast<std::int64_t>(parse_count("--retries", retries_.value_or("0")));
  request.time_limit_s = parse_amount("--time-limit", time_limit_.value_or("0"));
  if (time_limit_ && request.time_limit_s == 0) throw InvalidArgument{"--time-limit must be more than 0"};
  const double priority = parse_number("--priority", priority_.value_or("0"));
  if (std::trunc(priority) != priority || std::abs(priority) > 1e6)
    throw InvalidArgument{"--priority must be a whole number from -1000000 to 1000000"};
  request.priority = static_cast<std::int64_t>(priority);
  return request;
}

std::optional<std::string> JobFlags::zip() const {
  if (!folder_) return std::nullopt;
  return zip_folder(*folder_, excluded_);
}

std::string submit_job(const HeadClient& head, JobRequest request, const std::optional<std::string>& zip) {
  // Only a head that has answered gets the job. A frozen one would run it after this command had given up.
  head.call("GET", "/api/version");
  if (zip) request.package = upload_package(head, *zip);
  const std::string route = "/api/jobs/?key=" + random_hex(16);
  return Json::parse(head.call("POST", route, to_json_text(request)).body).at("submission_id");
}

void print_job_log(const HeadClient& head, const std::string& id, Follow follow) {
  const int wait = follow == Follow::Yes ? 1 : 0;
  std::string told;
  for (std::string offset = "0";;) {
    const HttpReply reply =
        head.call("GET", fmt::format("{}/output?offset={}&wait={}", job_route(id), offset, wait));
    if (std::fwrite(reply.body.data(), 1, reply.body.size(), stdout) != reply.body.size() ||
        std::fflush(stdout) != 0) {
      throw_errno("cannot write to standard output");
    }
    offset = reply.headers.at("Troupe-Next-Offset");
    if (reply.headers.at("Troupe-Ended") == "1" || (reply.body.empty() && follow == Follow::No)) return;
    if (!reply.body.empty()) continue;

    const Json job = Json::parse(head.get(job_route(id)));
    const std::string message = job.at("message");
    if (job.at("status") == "PENDING" && std::exchange(told, message) != message) {
      fmt::print(stderr, "{}\n", printable(message));
    }
    // A head with too many followers answers without waiting.
    std::this_thread::sleep_for(std::chrono::milliseconds{50});
  }
}

int follow_job(const HeadClient& head, const std::string& id) {
  print_job_log(head, id, Follow::Yes);
  const Json job = Json::parse(head.get(job_route(id)));
  const std::string status = job.at("status");
  fmt::print(stderr, "Job {} {}. {}\n", id, status, printable(job.at("message").get<std::string>()));
  return status == name_of(JobStatus::Succeeded) ? 0 : exit_failure;
}

}  // namespace troupe::cli
