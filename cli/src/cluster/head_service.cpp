#include "head_service.hpp"

#include "api.hpp"
#include "commands.hpp"
#include "text.hpp"

#include <fmt/core.h>

#include <csignal>
#include <cstdlib>

namespace troupe::cli {
namespace {

HeadOptions completed(HeadOptions options, const Claim& claim, const HttpServer& http) {
  options.state_folder = claim.folder;
  options.http_port = http.port();
  options.http_certificate_sha256 = http.certificate_sha256();
  return options;
}

}  // namespace

HeadService::HeadService(const Home& home, const HeadOptions& options, const JobLimits& limits,
                         const std::optional<CertificateFiles>& certificate)
    : claim_{home.claim_for_head()},
      http_{options.network.bind, options.http_port, certificate},
      local_url_{http_.pinned_url(options.network.bind == "0.0.0.0" ? "127.0.0.1" : options.network.bind)},
      runtime_{start_head(cluster_code(), completed(options, claim_, http_))},
      jobs_{runtime_, {.folder = claim_.folder, .address = runtime_.address(), .limits = limits}} {
  home.remember(local_url_, options.network.token);
  http_.serve(make_api(runtime_, jobs_, options.network.token));
}

HeadService::~HeadService() {
  jobs_.shut_down();
  http_.serve(nullptr);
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
