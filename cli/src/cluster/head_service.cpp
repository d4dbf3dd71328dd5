#include "head_service.hpp"

#include "commands.hpp"
#include "head_retry_policy.hpp"
#include "job_manager.hpp"
#include "processes.hpp"
#include "text.hpp"

#include <fmt/core.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

namespace troupe::cli {
namespace {

/// For a node whose head does not answer, and for shepherds beyond their grace.
constexpr std::chrono::seconds last_resort_timeout{2};

Runtime start_head_node(HeadOptions options, const FolderLock& folder_lock, const HttpEndpoint& http,
                        const ServiceListener& listener) {
  options.state_folder = folder_lock.folder;
  options.http_port = http.port();
  options.http_certificate_sha256 = http.certificate_sha256();
  setenv(service_channel_variable, listener.name().c_str(), 1);
  return start_head(cluster_code(), options);
}

ServiceSettings completed(ServiceSettings settings, const HeadOptions& options, const FolderLock& folder_lock,
                          const HttpEndpoint& http, const Runtime& runtime) {
  settings.bind = options.network.bind;
  settings.http_port = http.port();
  settings.certificate = http.certificate();
  settings.token = options.network.token;
  settings.head_grace = std::chrono::ceil<std::chrono::milliseconds>(options.head_grace);
  settings.jobs.folder = folder_lock.folder;
  settings.jobs.address = runtime.address();
  const std::vector<Job> earlier = JobTable{folder_lock.folder / "jobs.db"}.load();
  settings.jobs.last_earlier_job = earlier.empty() ? 0 : earlier.back().number;
  return settings;
}

std::string local_host(const HeadOptions& options) {
  return options.network.bind == "0.0.0.0" ? "127.0.0.1" : options.network.bind;
}

}  // namespace

HeadService::HeadService(const Home& home, const HeadOptions& options, ServiceSettings settings)
    : folder_lock_{home.lock_head_folder()},
      http_{options.network.bind, options.http_port, settings.certificate},
      local_url_{http_.pinned_url(local_host(options))},
      runtime_{start_head_node(options, folder_lock_, http_, listener_)},
      settings_{completed(std::move(settings), options, folder_lock_, http_, runtime_)},
      service_{listener_, settings_, [this] { return runtime_.connected(); }} {
  const std::string& address = settings_.jobs.address;
  const std::string local_address = local_host(options) + address.substr(address.rfind(':'));
  record_head_addresses(
      home, std::array{address, local_address, url(), http_.url(local_host(options)), local_url_});
  home.remember(local_url_, options.network.token);
}

HeadService::~HeadService() {
  if (!runtime_.connected() || service_.stop()) return;
  // Ending the cluster ends the jobs' supervisors, and their shepherds then end the commands.
  try {
    adopt_orphans();
    runtime_.shutdown_within(last_resort_timeout);
    record_jobs_as_stopped(settings_.jobs);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "cannot record the jobs as stopped: %s\n", error.what());
  }
  await_children(settings_.jobs.limits.stop_grace + last_resort_timeout);
}

std::string HeadService::url() const {
  const std::string address = runtime_.address();
  return http_.url(address.substr(0, address.rfind(':')));
}

void prepare_daemon(const Home& home) {
  for (const char* name :
       {"TROUPE_ADDRESS", "TROUPE_TOKEN", "TROUPE_WORKING_DIR", "TROUPE_JOB_ID", "TROUPE_JOB_METRICS"}) {
    unsetenv(name);
  }
  const Path programs = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "bin";
  setenv("PATH", fmt::format("{}:{}", variable("PATH").value_or("/usr/bin:/bin"), programs.string()).c_str(),
         1);
  setenv("TROUPE_HOME", home.folder().c_str(), 1);
  if (const auto temporary = variable("TMPDIR"))
    setenv("TMPDIR", std::filesystem::absolute(*temporary).c_str(), 1);  // It is about to leave its folder.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on the size of files then acts as a full disk does.
  std::filesystem::current_path("/");
}

}  // namespace troupe::cli
