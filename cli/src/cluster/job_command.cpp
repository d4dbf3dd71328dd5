#include <troupe/runtime/error.hpp>

#include "commands.hpp"
#include "json.hpp"
#include "monitoring/tables.hpp"
#include "submission.hpp"
#include "text.hpp"

#include <fmt/chrono.h>

#include <algorithm>
#include <thread>

namespace troupe::cli {
namespace {

/// The command line of a subcommand that acts on one job.
struct OneJob {
  OneJob(const std::string& verb, const std::string& summary)
      : parser{"job " + verb,
               fmt::format("{}\n\nExample:\n  troupe job {} job-3fa85f64c2d1\n", summary, verb)} {
    parser.required("ID", id, "The job's id");
  }

  [[nodiscard]] bool parse(Arguments arguments) {
    if (!parser.parse(arguments)) return false;
    if (id.empty()) throw InvalidArgument{"the job's id is empty"};
    return true;
  }

  Options parser;
  HeadFlags head{parser};
  std::string id;
};

int job_submit(Arguments arguments) {
  bool no_wait = false;
  Options parser{
      "job submit",
      "Runs the command after `--` on the cluster and follows its log. Exits 0 if it succeeded.\n\n"
      "Examples:\n"
      "  troupe job submit --working-dir build -- ./simulate --days 30\n"
      "  troupe job submit --no-wait --gpus 1 --env SEED=7 -- sh -c 'nvidia-smi; echo $SEED'\n"};
  JobFlags job{parser};
  const HeadFlags choice{parser};
  parser.flag("--no-wait", no_wait, "Print the job's id and return at once");
  if (!job.parse(arguments)) return 0;

  JobRequest request = job.request();
  const HeadClient head = choice.connect(WhenStalled::Wait);
  const std::string id = submit_job(head, std::move(request), job.zip());
  if (no_wait) {
    fmt::print("{}\n", id);
    return 0;
  }
  fmt::print(stderr, "Submitted {}. It goes on after Ctrl-C; `troupe job stop` ends it.\n", id);
  return follow_job(head, id);
}

int job_list(Arguments arguments) {
  bool json = false;
  Options parser{"job list", "Lists the jobs, oldest first.\n\nExample:\n  troupe job list --json\n"};
  const HeadFlags head{parser};
  parser.flag("--json", json, "Print a JSON list");
  if (!parser.parse(arguments)) return 0;

  const Json jobs = Json::parse(head.connect(WhenStalled::Wait).get("/api/jobs/"));
  std::vector<std::vector<std::string>> rows{{"ID", "STATUS", "PRIORITY", "SUBMITTED", "TOOK", "COMMAND"}};
  for (const Json& job : jobs) {
    const std::int64_t start = job.at("start_time");
    const Json& end = job.at("end_time");
    rows.push_back({job.at("submission_id"), job.at("status"), std::to_string(job.value("priority", 0)),
                    fmt::format("{:%F %T}", fmt::localtime(start / 1000)),
                    end.is_null() ? "-" : fmt::format("{:.2f} s", (end.get<std::int64_t>() - start) / 1000.0),
                    job.at("entrypoint")});
  }
  fmt::print("{}", json ? json_text(jobs, 2) + "\n" : table_text(rows));
  return 0;
}

int job_status(Arguments arguments) {
  bool json = false;
  OneJob call{"status", "Prints a job's status, and the reason for it on standard error."};
  call.parser.flag("--json", json, "Print all that is known of the job");
  if (!call.parse(arguments)) return 0;
  const Json job = Json::parse(call.head.connect(WhenStalled::Wait).get(job_route(call.id)));
  fmt::print("{}\n", json ? json_text(job, 2) : job.at("status").get<std::string>());
  std::fflush(stdout);
  if (!json) fmt::print(stderr, "{}\n", printable(job.at("message").get<std::string>()));
  return 0;
}

int job_logs(Arguments arguments) {
  bool follow = false;
  OneJob call{"logs", "Prints what a job has written to standard output and standard error."};
  call.parser.flag("-f,--follow", follow, "Go on until the job ends");
  if (!call.parse(arguments)) return 0;
  print_job_log(call.head.connect(WhenStalled::Wait), call.id, follow ? Follow::Yes : Follow::No);
  return 0;
}

int job_stack(Arguments arguments) {
  OneJob call{"stack", "Prints the stacks of a job's command and of all its workers. They go on."};
  if (!call.parse(arguments)) return 0;
  const HeadClient head = call.head.connect();
  const std::string status = Json::parse(head.get(job_route(call.id))).at("status");
  const Json workers = Json::parse(head.get("/api/cluster/workers?job=" + url_part(call.id)));
  if (workers.empty()) throw NotFound{fmt::format("the job is {}, and has no process", status)};
  bool has_any = false;
  for (const Json& worker : workers) {
    try {
      has_any = print_stacks(head, worker) || has_any;
    } catch (const Error& error) {  // It may have just ended.
      fmt::print(stderr, "{}\n", error.what());
    }
  }
  return has_any ? 0 : exit_failure;
}

int job_stop(Arguments arguments) {
  OneJob call{"stop",
              "Sends SIGTERM to all of a job's processes, SIGKILL after the grace period, and waits."};
  if (!call.parse(arguments)) return 0;
  const HeadClient head = call.head.connect(WhenStalled::Wait);
  const bool stopping = Json::parse(head.call("POST", job_route(call.id) + "/stop").body).at("stopped");
  while (Json::parse(head.get(job_route(call.id))).at("end_time").is_null()) {
    std::this_thread::sleep_for(std::chrono::milliseconds{20});
  }
  fmt::print(stderr, "Job {} {}.\n", call.id, stopping ? "has stopped" : "had already ended");
  return 0;
}

int job_delete(Arguments arguments) {
  OneJob call{"delete", "Forgets a job that has ended, and removes its log."};
  if (!call.parse(arguments)) return 0;
  const HeadClient head = call.head.connect(WhenStalled::Wait);
  head.call("GET", job_route(call.id));  // A DELETE that is sent again takes an unknown id for success.
  head.call("DELETE", job_route(call.id));
  return 0;
}

}  // namespace

int run_job(Arguments arguments) {
  constexpr auto verbs = std::to_array<Command>({{"submit", "Run a command on the cluster", job_submit},
                                                 {"list", "List the jobs", job_list},
                                                 {"status", "Print a job's status", job_status},
                                                 {"logs", "Print or follow a job's log", job_logs},
                                                 {"stack", "Print where a job's processes are", job_stack},
                                                 {"stop", "End a job and all its processes", job_stop},
                                                 {"delete", "Forget a job that has ended", job_delete}});
  return run_verb("job", verbs,
                  "  troupe job submit --working-dir build -- ./simulate --days 30\n"
                  "  troupe job logs job-3fa85f64c2d1 --follow\n",
                  arguments);
}

}  // namespace troupe::cli
