#include "standalone/join.hpp"

#include <fcntl.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "bundle/bundle.hpp"
#include "session.hpp"
#include "standalone/bootstrap.hpp"
#include "system/connection_errors.hpp"
#include "system/socket.hpp"
#include "system/token_text.hpp"

namespace troupe {
namespace detail {
namespace {

/// A node of this machine that takes longer to answer is passed over as frozen.
constexpr std::chrono::seconds probe_timeout{2};

std::string variable_or_empty(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string default_token() {
  if (const std::string token = variable_or_empty(token_variable); !token.empty())
    return trimmed_token(token);
  std::filesystem::path home = variable_or_empty("TROUPE_HOME");
  if (home.empty()) {
    const std::filesystem::path state = variable_or_empty("XDG_STATE_HOME");
    home = (state.empty() ? variable_or_empty("HOME") + "/.local/state" : state.string()) + "/troupe";
  }
  const std::string action =
      "TROUPE_TOKEN is not set, and the cluster's token cannot be read from " + (home / "token").string();
  return trimmed_token(
      read_all(Fd::checked(open((home / "token").c_str(), O_RDONLY | O_CLOEXEC), action), action));
}

/// A job outlives a silent head, and is ended if its node gives the head up. So its programs wait too.
void await_head_if_in_job(const std::string& address, const std::string& token) {
  if (variable_or_empty("TROUPE_JOB_ID").empty() || variable_or_empty("TROUPE_ADDRESS") != address) return;
  for (bool warned = false;; warned = true) {
    try {
      call_head(address, token, {});
      return;
    } catch (const NotListening&) {  // NOLINT(*-empty-catch): it is restarting.
    } catch (const ConnectionRejected&) {
      throw;
    } catch (const Disconnected&) {  // NOLINT(*-empty-catch): it is frozen.
    }
    if (!warned) std::fprintf(stderr, "(troupe) the head at %s is silent; waiting for it\n", address.c_str());
  }
}

AttachPoint find_or_start_node(const std::shared_ptr<const WorkerProgram>& program,
                               const std::string& address, const std::string& token, int error_output) {
  for (const std::string& socket :
       call_head(address, token, {.machine = machine_identity()}).response.sockets) {
    try {
      if (!await_readable(probe_node(socket), std::chrono::steady_clock::now() + probe_timeout)) continue;
    } catch (const Error&) {
      continue;  // That node has gone.
    }
    return {socket, address};
  }
  auto nodes = std::make_unique<EmbeddedCluster>(program, error_output);
  MemberOptions visitor;
  visitor.head = address;
  visitor.network.token = token;
  visitor.node.cpus = 0;
  visitor.node.labels = {{"troupe.role", "visitor"}};
  join_as_node(*nodes, visitor, true);
  const std::string endpoint = nodes->endpoint();
  return {endpoint, address, std::move(nodes)};
}

}  // namespace

Runtime join_standalone(const Registry& code, const StartOptions& options,
                        const std::shared_ptr<const WorkerProgram>& program, const std::string& address) {
  // The token is read each time, because a head that starts afresh may have made a new one.
  const auto connect = [program, address, token = options.token, again = false](int error_output) mutable {
    const std::string secret = token ? *token : default_token();
    if (std::exchange(again, true)) {
      restore_parent_folder(temporary_folder());
    } else {
      await_head_if_in_job(address, secret);
    }
    return find_or_start_node(program, address, secret, error_output);
  };
  return Runtime{std::make_unique<Session>(code, options, program, connect, Session::Rejoin::WhenLost)};
}

}  // namespace detail

HeadInfo greet_head(const std::string& address, const std::string& token) {
  const detail::HandshakeResponse head = detail::call_head(address, token, {}).response;
  return {head.http_port, detail::capabilities_in(head).http_certificate_sha256};
}

}  // namespace troupe
