#include "service_channel.hpp"

#include <troupe/runtime/error.hpp>

#include "json.hpp"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>

template <>
struct nlohmann::adl_serializer<std::chrono::milliseconds> {
  static void to_json(json& value, std::chrono::milliseconds time) { value = time.count(); }
  static void from_json(const json& value, std::chrono::milliseconds& time) {
    time = std::chrono::milliseconds{value.get<std::int64_t>()};
  }
};

template <>
struct nlohmann::adl_serializer<std::optional<troupe::cli::CertificateFiles>> {
  static void to_json(json& value, const std::optional<troupe::cli::CertificateFiles>& files) {
    if (files) value = json::array({files->chain, files->key});
  }
  static void from_json(const json& value, std::optional<troupe::cli::CertificateFiles>& files) {
    if (!value.is_null()) files = {value.at(0).get<std::string>(), value.at(1).get<std::string>()};
  }
};

namespace troupe::cli {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(JobLimits, log_bytes, upload_bytes, stop_grace, backfill, ended_jobs,
                                   kept_folders)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(JobSettings, folder, address, limits, last_earlier_job, stopping,
                                   stops_wanted)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ServiceSettings, bind, http_port, certificate, token, head_grace,
                                   is_restart, jobs, autoscaler_file, autoscaler_config)

namespace {

constexpr std::size_t longest_service_message = 1 << 16;

/// Calls `bind` or `connect` on a new socket, for a name in Linux's abstract name space.
Descriptor service_socket(const std::string& name, int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::size_t size = name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  Descriptor made{socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)};
  if (made.get() < 0 || attach(made.get(), reinterpret_cast<const sockaddr*>(&address),
                               offsetof(sockaddr_un, sun_path) + 1 + size) != 0) {
    throw_errno("cannot connect the head's process to its daemon");
  }
  return made;
}

}  // namespace

// MessagePack, because a path need not be UTF-8.
std::string encode_settings(const ServiceSettings& settings) {
  std::string bytes;
  Json::to_msgpack(Json(settings), bytes);
  return bytes;
}

ServiceSettings decode_settings(const std::string& bytes) {
  return Json::from_msgpack(bytes).get<ServiceSettings>();
}

ServiceChannel::ServiceChannel(Descriptor socket) : socket_{std::move(socket)} {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket_.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.uid != geteuid()) {
    throw IoError{"the other end of the head's private socket is not this user's"};
  }
  peer_pid_ = peer.pid;
}

ServiceChannel::ServiceChannel(const std::string& name) : ServiceChannel{service_socket(name, connect)} {}

void ServiceChannel::send(ServiceMessage::Kind kind, std::string_view text) const {
  std::string bytes(1, static_cast<char>(kind));
  bytes += text.substr(0, longest_service_message - 1);
  const int flags = MSG_NOSIGNAL | (kind == ServiceMessage::Kind::Log ? MSG_DONTWAIT : 0);
  while (::send(socket_.get(), bytes.data(), bytes.size(), flags) < 0 && errno == EINTR) {
  }
}

std::optional<ServiceMessage> ServiceChannel::receive() const {
  std::string bytes(longest_service_message, '\0');
  while (true) {
    const ssize_t count = recv(socket_.get(), bytes.data(), bytes.size(), 0);
    // A peer that closes with messages unread causes one ECONNRESET, ahead of what it has sent.
    if (count < 0 && (errno == EINTR || errno == ECONNRESET)) continue;
    if (count <= 0) return std::nullopt;
    return ServiceMessage{static_cast<ServiceMessage::Kind>(bytes[0]), bytes.substr(1, count - 1)};
  }
}

ServiceListener::ServiceListener()
    : name_{"troupe-service-" + random_hex(16)}, socket_{service_socket(name_, bind)} {
  if (listen(socket_.get(), SOMAXCONN) != 0) throw_errno("cannot listen for the head's process");
}

std::optional<ServiceChannel> ServiceListener::accept_within(int milliseconds) const {
  if (!socket_.ready_within(milliseconds)) return std::nullopt;
  try {
    return ServiceChannel{Descriptor{accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC)}};
  } catch (const IoError&) {
    return std::nullopt;
  }
}

}  // namespace troupe::cli
