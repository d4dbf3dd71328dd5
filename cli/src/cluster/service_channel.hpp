#pragma once

// The private connection between a head's daemon and the service in the head's process.

#include "files.hpp"
#include "job_settings.hpp"
#include "tls_socket.hpp"

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

namespace troupe::cli {

/// Holds the name of the daemon's socket.
inline constexpr const char* service_channel_variable = "TROUPE_SERVICE_CHANNEL";

/// All that the service needs to know. A new field also goes in the list in service_channel.cpp.
struct ServiceSettings {
  std::string bind;
  int http_port = 0;
  std::optional<CertificateFiles> certificate;
  std::string token;
  std::chrono::milliseconds head_grace{};
  bool is_restart = false;  ///< An earlier service of this cluster has been ready.
  JobSettings jobs;
  Path autoscaler_file;           ///< Empty for none.
  std::string autoscaler_config;  ///< What that file held at the start.
};

[[nodiscard]] std::string encode_settings(const ServiceSettings& settings);
[[nodiscard]] ServiceSettings decode_settings(const std::string& bytes);

struct ServiceMessage {
  enum class Kind : char {
    Settings,  ///< The daemon's first message.
    Stop,      ///< From the daemon: stop the jobs, and then the service.
    Ready,     ///< From the service, as are the rest.
    Failed,    ///< The text is an ErrorCode's byte and a message.
    Log,
    Stopped,
    StopWanted,  ///< The text is a job's number, for JobSettings::stops_wanted.
  };

  Kind kind;
  std::string text;
};

/// One end of a connection between two processes of one user. Any thread may send, and one may receive.
class ServiceChannel {
 public:
  /// Throws IoError if the other end is another user's.
  explicit ServiceChannel(Descriptor socket);
  /// Connects to the ServiceListener of this name.
  explicit ServiceChannel(const std::string& name);

  /// A message to a process that has gone is dropped. So is a line for the log that would have to wait.
  void send(ServiceMessage::Kind kind, std::string_view text = {}) const;
  [[nodiscard]] bool ready_within(int milliseconds) const { return socket_.ready_within(milliseconds); }
  /// Waits for a message. Gives nothing once the other end has closed.
  [[nodiscard]] std::optional<ServiceMessage> receive() const;
  [[nodiscard]] int peer_pid() const { return peer_pid_; }

 private:
  Descriptor socket_;
  int peer_pid_ = 0;
};

/// A socket with a random name and no file, so that neither a full disk nor a cleaner can harm it.
class ServiceListener {
 public:
  ServiceListener();

  [[nodiscard]] const std::string& name() const { return name_; }
  /// Gives nothing if no process of this user has connected within the time.
  [[nodiscard]] std::optional<ServiceChannel> accept_within(int milliseconds) const;

 private:
  std::string name_;
  Descriptor socket_;
};

}  // namespace troupe::cli
