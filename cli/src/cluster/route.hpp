#pragma once

#include "http_server.hpp"
#include "json.hpp"

#include <functional>
#include <string>
#include <string_view>

namespace troupe::cli {

struct RouteCall {
  const HttpRequest& request;
  std::string name;  ///< The part of the path that the route has as `*`.
};

struct Route {
  std::string_view method;
  std::string_view pattern;
  std::function<HttpResponse(const RouteCall&)> answer;
};

[[nodiscard]] inline HttpResponse json_response(const Json& value) {
  return {.type = "application/json", .body = json_text(value)};
}

}  // namespace troupe::cli
