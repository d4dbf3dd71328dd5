#pragma once

#include <troupe/actors/cluster.hpp>

#include "home.hpp"
#include "http_endpoint.hpp"
#include "service_control.hpp"

#include <string>

namespace troupe::cli {

/// A daemon's head: its node, and the head's process with the jobs and the HTTP port. Its destructor stops
/// the jobs.
class HeadService {
 public:
  /// Call it before any thread starts. It fills in those of `settings` that follow from `home` and `options`.
  HeadService(const Home& home, const HeadOptions& options, ServiceSettings settings);
  HeadService(const HeadService&) = delete;
  HeadService& operator=(const HeadService&) = delete;
  ~HeadService();

  [[nodiscard]] const Runtime& runtime() const { return runtime_; }
  /// Its HTTP port as other machines reach it, and as this one does.
  [[nodiscard]] std::string url() const;
  [[nodiscard]] const std::string& local_url() const { return local_url_; }

 private:
  FolderLock folder_lock_;
  HttpEndpoint http_;
  std::string local_url_;
  ServiceListener listener_;
  Runtime runtime_;
  ServiceSettings settings_;
  ServiceControl service_;
};

/// Readies a process that is about to be a head or a node, before it has threads. Jobs inherit its
/// environment, so this removes what belongs to another cluster or job, and puts `troupe` last on the PATH.
void prepare_daemon(const Home& home);

}  // namespace troupe::cli
