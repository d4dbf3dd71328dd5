#pragma once

#include "http_server.hpp"
#include "job_manager.hpp"
#include "service_channel.hpp"

namespace troupe::cli {

class Autoscaler;

/// Answers Ray's Jobs API, Troupe's own routes, /metrics and the dashboard. The arguments must
/// outlive it. `autoscaler` may be null.
///
/// HTTP-1 (token): all but the dashboard's fixed files and /healthz take the token.
[[nodiscard]] HttpServer::Handler make_api(const Context& context, JobManager& jobs,
                                           const Autoscaler* autoscaler, const ServiceSettings& settings);

}  // namespace troupe::cli
