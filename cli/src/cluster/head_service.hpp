#pragma once

#include <troupe/actors/cluster.hpp>

#include "home.hpp"
#include "http_server.hpp"
#include "job_manager.hpp"

#include <string>

namespace troupe::cli {

/// A head with its node, its jobs and its HTTP port. Its destructor stops the jobs.
class HeadService {
 public:
  HeadService(const Home& home, const HeadOptions& options, const JobLimits& limits,
              const std::optional<CertificateFiles>& certificate = {});
  HeadService(const HeadService&) = delete;
  HeadService& operator=(const HeadService&) = delete;
  ~HeadService();

  [[nodiscard]] const Runtime& runtime() const { return runtime_; }
  /// Its HTTP port as other machines reach it, and as this one does.
  [[nodiscard]] std::string url() const;
  [[nodiscard]] const std::string& local_url() const { return local_url_; }

 private:
  Claim claim_;
  HttpServer http_;
  std::string local_url_;
  Runtime runtime_;
  JobManager jobs_;
};

/// Readies a process that is about to be a head or a node, before it has threads. Jobs inherit its
/// environment, so this removes what belongs to another cluster or job, and puts `troupe` last on the PATH.
void prepare_daemon(const Home& home);

}  // namespace troupe::cli
