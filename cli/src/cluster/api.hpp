#pragma once

#include "http_server.hpp"
#include "job_manager.hpp"
#include "service_channel.hpp"

namespace troupe::cli {

/// Answers Ray's Jobs API, Troupe's own routes, /metrics and the dashboard. The context and the manager must
/// outlive it.
///
/// HTTP-1 (token): all but the dashboard's fixed files take the token.
[[nodiscard]] HttpServer::Handler make_api(const Context& context, JobManager& jobs,
                                           const ServiceSettings& settings);

}  // namespace troupe::cli
