// A machine is a pod, made from its type's file, in the namespace of the head's service account.

#include <troupe/runtime/error.hpp>

#include "cluster/autoscaler/provider.hpp"
#include "cluster/https_client.hpp"
#include "cluster/json.hpp"
#include "cluster/text.hpp"

#include <fmt/core.h>

namespace troupe::cli {
namespace {

constexpr const char* cluster_pod_label = "troupe-cluster";
constexpr std::chrono::seconds kubernetes_timeout{15};

Json pod_in(const Path& file) {
  Json pod = Json::parse(read_file(file), nullptr, false);
  const auto container = "/spec/containers/0"_json_pointer;
  if (!pod.contains(container) || !pod[container].is_object() ||
      !pod[container].value("args", Json::array()).is_array())
    throw InvalidArgument{file.string() +
                          " must hold a pod as JSON, whose first container runs `troupe start`"};
  return pod;
}

std::string word_in(const Path& file) {
  const std::string text = read_file(file);
  return text.substr(0, text.find_first_of(" \r\n"));
}

/// Kubernetes replaces $(NAME) in an argument, and $$ by $.
std::string literal_argument(const std::string& text) {
  std::string escaped;
  for (const char letter : text) escaped.append(letter == '$' ? 2 : 1, letter);
  return escaped;
}

/// Its phase, and whatever keeps it from running.
std::string detail_of(const Json& status) {
  std::string text = status.value("phase", "");
  const auto add_reason = [&](const Json& part) {
    for (const char* key : {"reason", "message"}) {
      if (part.contains(key)) text += ": " + part[key].get<std::string>().substr(0, 300);
    }
  };
  add_reason(status);
  for (const Json& condition : status.value("conditions", Json::array())) {
    if (condition.value("type", "") == "PodScheduled" && condition.value("status", "") == "False")
      add_reason(condition);
  }
  for (const Json& container : status.value("containerStatuses", Json::array())) {
    for (const Json& state : container.value("state", Json::object())) add_reason(state);
  }
  return text;
}

class KubernetesProvider final : public Provider {
 public:
  KubernetesProvider(const AutoscalerConfig& config, std::string cluster)
      : cluster_{std::move(cluster)},
        credentials_{config.credentials},
        tls_{TlsContext::for_client(credentials_ / "ca.crt", "")},
        pods_{"/api/v1/namespaces/" + word_in(credentials_ / "namespace") + "/pods"} {
    const std::string in_pod = variable("KUBERNETES_SERVICE_HOST").value_or("") + ":" +
                               variable("KUBERNETES_SERVICE_PORT").value_or("");
    const std::vector<std::string_view> parts = split(config.server.empty() ? in_pod : config.server, ':');
    if (parts.size() > 2)
      throw InvalidArgument{"Kubernetes's API has an IPv6 address; give `server` a name or an IPv4 address"};
    if (parts.size() != 2)
      throw InvalidArgument{"outside a pod, the autoscaler needs `server`, as HOST:PORT"};
    host_ = parts[0];
    port_ = parse_port("`server`", parts[1]);
    for (const NodeType& type : config.types) templates_[type.name] = pod_in(type.pod);
  }

  std::vector<ListedMachine> list() override {
    const Json pods =
        Json::parse(call("GET", fmt::format("{}?labelSelector={}%3D{}", pods_, cluster_pod_label, cluster_)));
    std::vector<ListedMachine> machines;
    for (const Json& pod : pods.at("items")) {
      const Json status = pod.value("status", Json::object());
      const std::string phase = status.value("phase", "");
      machines.push_back(
          {pod.at("metadata").at("name"),
           phase == "Succeeded" || phase == "Failed" || pod["metadata"].contains("deletionTimestamp"),
           detail_of(status)});
    }
    return machines;
  }

  void start(const std::string& id, const NodeType& type, const std::vector<std::string>& options) override {
    Json pod = templates_.at(type.name);
    pod["apiVersion"] = "v1";
    pod["kind"] = "Pod";
    pod["metadata"]["name"] = id;
    pod["metadata"]["labels"][cluster_pod_label] = cluster_;
    // Kubernetes then removes the workers of a head that could not do so itself.
    if (const auto name = variable("TROUPE_POD_NAME"), uid = variable("TROUPE_POD_UID"); name && uid)
      pod["metadata"]["ownerReferences"] = {
          {{"apiVersion", "v1"}, {"kind", "Pod"}, {"name", *name}, {"uid", *uid}}};
    pod["spec"]["restartPolicy"] = "Never";  // A node that has been drained exits, and must stay away.
    for (const std::string& option : options) {
      const bool is_users_own = std::ranges::count(type.start_options, option) > 0;
      pod["spec"]["containers"][0]["args"].push_back(is_users_own ? option : literal_argument(option));
    }
    call("POST", pods_, json_text(pod));
  }

  void remove(const std::string& id) override {
    try {
      call("DELETE", pods_ + "/" + id);
    } catch (const NotFound&) {  // NOLINT(*-empty-catch): somebody else has.
    }
  }

 private:
  std::string call(std::string_view method, const std::string& path, std::string_view body = {}) {
    // The token is read each time, since Kubernetes replaces it.
    const HttpCall request{
        .host = host_,
        .port = port_,
        .server = fmt::format("Kubernetes at {}:{}", host_, port_),
        .head = fmt::format(
            "{} {} HTTP/1.1\r\nHost: {}:{}\r\nAuthorization: Bearer {}\r\nContent-Type: application/json\r\n"
            "Content-Length: {}\r\nConnection: close\r\n\r\n",
            method, path, host_, port_, word_in(credentials_ / "token"), body.size()),
        .body = body};
    HttpReply reply = call_over_tls(request, tls_, kubernetes_timeout);
    if (reply.status / 100 == 2) return std::move(reply.body);
    const Json status = Json::parse(reply.body, nullptr, false);
    Error{reply.status == 404 ? ErrorCode::NotFound : ErrorCode::Io,
          fmt::format("Kubernetes answered {}: {}", reply.status,
                      status.is_object() ? status.value("message", "") : reply.body.substr(0, 300))}
        .raise();
  }

  std::string cluster_;
  Path credentials_;
  TlsContext tls_;
  std::string pods_;
  std::string host_;
  int port_ = 0;
  std::map<std::string, Json> templates_;
};

}  // namespace

std::unique_ptr<Provider> kubernetes_provider(const AutoscalerConfig& config, ClusterAccess cluster) {
  return std::make_unique<KubernetesProvider>(config, std::move(cluster.name));
}

}  // namespace troupe::cli
