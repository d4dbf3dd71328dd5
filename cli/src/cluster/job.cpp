#include "job.hpp"

#include <troupe/runtime/error.hpp>

#include "json.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace troupe::cli {
namespace {

constexpr std::string_view package_scheme = "gcs://";
constexpr std::size_t longest_job_id = 200;
constexpr std::size_t longest_job_text = 100'000;  // The kernel passes no argument or variable past 128 KiB.
constexpr int max_job_retries = 1000;
constexpr int highest_priority = 1'000'000;
constexpr int deepest_request = 8;
constexpr int max_request_objects = 100;  // After each, the parser looks through all that is beside it.

[[noreturn]] void refuse_field(std::string_view field, std::string_view rule) {
  throw InvalidArgument{fmt::format("`{}` {}", field, rule)};
}

std::string text_field(const std::string& field, const Json& value) {
  if (!value.is_string()) refuse_field(field, "must be a string");
  std::string text = value;
  if (text.size() > longest_job_text) refuse_field(field, fmt::format("is past {} bytes", longest_job_text));
  if (text.find('\0') != std::string::npos) refuse_field(field, "must not hold a NUL character");
  return text;
}

double amount_field(const std::string& field, const Json& value) {
  if (!value.is_number() || value < 0 || value > 1e18) refuse_field(field, "must be a number from 0 to 1e18");
  return value;
}

template <class Value>
std::map<std::string, Value> map_field(const std::string& field, const Json& object,
                                       Value (*read)(const std::string&, const Json&)) {
  if (!object.is_object()) refuse_field(field, "must be an object");
  std::map<std::string, Value> values;
  for (const auto& [key, value] : object.items()) values[key] = read(fmt::format("{}.{}", field, key), value);
  return values;
}

/// Ray's client puts an id into a URL as it is.
std::string id_field(const std::string& field, const Json& value) {
  std::string id = text_field(field, value);
  const bool control =
      std::ranges::any_of(id, [](unsigned char letter) { return std::iscntrl(letter) != 0; });
  if (control || id.size() > longest_job_id || id.find_first_of("/?#%") != std::string::npos || id == "." ||
      id == "..") {
    refuse_field(field,
                 fmt::format("must fit in a URL's path: at most {} bytes, no control character, none of "
                             "/ ? # %, and not . or ..",
                             longest_job_id));
  }
  return id;
}

std::string label_field(const std::string& field, const Json& value) {
  std::string label = text_field(field, value);
  if (label.starts_with('!') || label.starts_with("in("))
    refuse_field(field, "must be a plain value to match");
  return label;
}

void check_variable_name(const std::string& name) {
  constexpr std::array<std::string_view, 6> reserved{"TROUPE_ADDRESS", "TROUPE_TOKEN",  "TROUPE_WORKING_DIR",
                                                     "TROUPE_ROLE",    "TROUPE_JOB_ID", "TROUPE_JOB_METRICS"};
  if (name.empty() || name.find('=') != std::string::npos || name.find('\0') != std::string::npos) {
    refuse_field("runtime_env.env_vars", "has a name that is empty or holds '=' or NUL");
  }
  const auto fits_a_name = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  if (!std::ranges::all_of(name, fits_a_name) ||
      std::isdigit(static_cast<unsigned char>(name.front())) != 0) {
    refuse_field("runtime_env.env_vars." + name, "is not a name that the shell passes on");
  }
  if (std::ranges::count(reserved, name) > 0)
    refuse_field("runtime_env.env_vars." + name, "is set by Troupe");
}

void read_runtime_env(const Json& environment, JobRequest& request) {
  if (!environment.is_object()) refuse_field("runtime_env", "must be an object");
  std::string refused;
  for (const auto& [key, value] : environment.items()) {
    const std::string field = "runtime_env." + key;
    if (value.empty() || key == "excludes") continue;  // The client has applied `excludes` to its upload.
    if (key == "env_vars") {
      request.variables = map_field(field, value, text_field);
      for (const auto& [name, text] : request.variables) check_variable_name(name);
    } else if (key == "working_dir") {
      const std::string uri = text_field(field, value);
      if (!uri.starts_with(package_scheme) || uri == package_scheme) {
        refuse_field(field, "must be an uploaded package, gcs://NAME.zip; Troupe downloads nothing");
      }
      request.package = uri.substr(package_scheme.size());
    } else if (key != "_ray_commit") {  // Ray's client adds this beside `pip` and `conda`.
      refused += fmt::format("{}`{}`", refused.empty() ? "" : ", ", field);
    }
  }
  if (!refused.empty()) {
    throw InvalidArgument{"Troupe cannot honour " + refused + "; it has working_dir, excludes and env_vars"};
  }
}

void read_request_field(const std::string& field, const Json& value, JobRequest& request) {
  if (field == "entrypoint") {
    request.command = text_field(field, value);
  } else if (field == "submission_id" || field == "job_id") {
    request.id = id_field(field, value);  // Fields come sorted, so `submission_id` wins, as in Ray.
  } else if (field == "runtime_env") {
    read_runtime_env(value, request);
  } else if (field == "metadata") {
    request.metadata = map_field(field, value, text_field);
  } else if (field == "entrypoint_num_cpus") {
    request.resources.cpus = amount_field(field, value);
  } else if (field == "entrypoint_num_gpus") {
    request.resources.gpus = amount_field(field, value);
  } else if (field == "entrypoint_memory") {
    request.resources.memory = static_cast<std::uint64_t>(amount_field(field, value));
  } else if (field == "entrypoint_resources") {
    request.resources.custom = map_field(field, value, amount_field);
  } else if (field == "entrypoint_label_selector") {
    request.labels = map_field(field, value, label_field);
  } else if (field == "retries") {
    if (!value.is_number_integer() || value < 0 || value > max_job_retries)
      refuse_field(field, "must be a whole number from 0 to 1000");
    request.retries = value;
  } else if (field == "priority") {
    if (!value.is_number_integer() || std::abs(value.get<double>()) > highest_priority)
      refuse_field(field, "must be a whole number from -1000000 to 1000000");
    request.priority = value;
  } else if (field == "time_limit_s") {
    if (!value.is_number() || value < 0.001 || value > 1e9)
      refuse_field(field, "must be a number from 0.001 to 1e9");
    request.time_limit_s = value;
  } else {
    refuse_field(field, "is not a field of a job");
  }
}

Json runtime_env_of(const JobRequest& request) {
  Json environment = Json::object();
  if (!request.package.empty()) environment["working_dir"] = std::string{package_scheme} + request.package;
  if (!request.variables.empty()) environment["env_vars"] = request.variables;
  return environment;
}

Json number_or_null(const std::optional<std::int64_t>& number) { return number ? Json(*number) : Json(); }

}  // namespace

JobRequest parse_job_request(std::string_view json) {
  int objects = 0;
  const auto check_limits = [&objects](int depth, Json::parse_event_t event, Json& /*value*/) {
    if (depth > deepest_request)
      throw InvalidArgument{fmt::format("the request is nested more than {} deep", deepest_request)};
    if (event == Json::parse_event_t::object_start && ++objects > max_request_objects)
      throw InvalidArgument{fmt::format("the request holds more than {} JSON objects", max_request_objects)};
    return true;
  };
  const Json body = Json::parse(json, check_limits, false);
  if (!body.is_object()) throw InvalidArgument{"the request must be a JSON object"};
  JobRequest request;
  for (const auto& [field, value] : body.items()) {
    if (!value.is_null()) read_request_field(field, value, request);
  }
  if (request.command.empty()) refuse_field("entrypoint", "must hold the command to run");
  return request;
}

std::string to_json_text(const JobRequest& request) {
  Json body{{"entrypoint", request.command},
            {"submission_id", request.id},
            {"runtime_env", runtime_env_of(request)},
            {"metadata", request.metadata},
            {"entrypoint_num_cpus", request.resources.cpus},
            {"entrypoint_num_gpus", request.resources.gpus},
            {"entrypoint_memory", request.resources.memory},
            {"entrypoint_resources", request.resources.custom},
            {"entrypoint_label_selector", request.labels}};
  // An earlier head refuses these by name.
  if (request.retries != 0) body["retries"] = request.retries;
  if (request.time_limit_s != 0) body["time_limit_s"] = request.time_limit_s;
  if (request.priority != 0) body["priority"] = request.priority;
  try {
    return body.dump();
  } catch (const Json::type_error&) {
    throw InvalidArgument{"a job's command, id and variables must be UTF-8"};
  }
}

Json details_of(const Job& job) {
  const JobState& state = job.state;
  const char* failure = state.exit_code ? "JOB_ENTRYPOINT_COMMAND_ERROR" : "JOB_SUPERVISOR_ACTOR_DIED";
  return {{"type", "SUBMISSION"},
          {"job_id", nullptr},
          {"submission_id", job.request.id},
          {"driver_info", nullptr},
          {"status", name_of(state.status)},
          {"entrypoint", job.request.command},
          {"message", state.message},
          {"error_type", state.status == JobStatus::Failed ? Json(failure) : Json()},
          {"start_time", state.submitted_ms},
          {"end_time", number_or_null(state.ended_ms)},
          {"metadata", job.request.metadata},
          {"runtime_env", runtime_env_of(job.request)},
          {"driver_agent_http_address", nullptr},
          {"driver_node_id", state.node ? Json(std::to_string(*state.node)) : Json()},
          {"priority", job.request.priority},
          {"driver_exit_code", number_or_null(state.exit_code)}};
}

}  // namespace troupe::cli
