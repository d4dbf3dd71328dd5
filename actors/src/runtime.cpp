#include <troupe/actors/runtime.hpp>

#include <cstdlib>
#include <tuple>

#include "head/head_main.hpp"
#include "hosting/code_table.hpp"
#include "hosting/worker_main.hpp"
#include "node/node_main.hpp"
#include "protocol/status_page.hpp"
#include "session.hpp"
#include "standalone/join.hpp"
#include "system/quiet_thread.hpp"

namespace troupe {
namespace {

using detail::AttachPoint;
using detail::EmbeddedCluster;
using detail::Session;
using detail::WorkerProgram;

std::string address_to_join(const StartOptions& options) {
  const char* variable = std::getenv("TROUPE_ADDRESS");
  std::string address = options.address.value_or(variable != nullptr ? variable : "");
  if (!address.empty() &&
      (options.nodes || !options.node_options.empty() || options.locality || options.tcp ||
       options.worker_threads || options.head_grace || !options.state_folder.empty())) {
    throw InvalidArgument{
        "`nodes`, `node_options`, `locality`, `tcp`, `head_grace`, `state_folder` and `worker_threads` "
        "describe an embedded "
        "cluster, but " +
        std::string{options.address ? "`address`" : "TROUPE_ADDRESS"} + " names one to join: " + address};
  }
  if (address.find("://") != std::string::npos) {
    throw InvalidArgument{std::string{options.address ? "`address`" : "TROUPE_ADDRESS"} + " is " + address +
                          ", but a program joins by the head's HOST:PORT (7420 by default), not by its URL"};
  }
  if (options.token && (address.empty() || address.starts_with('/'))) {
    throw InvalidArgument{"`token` is set, but no head's HOST:PORT is given to join"};
  }
  return address;
}

/// Null if workers are threads.
std::shared_ptr<const WorkerProgram> worker_program(const Registry& code, const StartOptions& options) {
  if (!options.worker_threads) {
    return options.worker_executable.empty() ? WorkerProgram::own(code)
                                             : WorkerProgram::separate(options.worker_executable);
  }
  if (!options.worker_executable.empty() || !options.worker_prefix.empty()) {
    throw InvalidArgument{
        "with `worker_threads` no process is started, so `worker_executable` and `worker_prefix` cannot be "
        "set"};
  }
  return nullptr;
}

/// One of a session's own threads cannot wait for itself, so it leaves the session's end to a new one. A
/// fork's copy is never ended.
void dispose_of(std::unique_ptr<Session> session) {
  if (session && session->is_inherited()) std::ignore = session.release();
  if (!session || !session->is_own_thread()) return;
  detail::quiet_thread("troupe-end", [session = std::move(session)]() mutable { session.reset(); }).detach();
}

}  // namespace

void serve_if_worker(const Registry& code, int argc, const char* const* argv) {
  const detail::CodeTable& table = code.table();
  table.arguments =
      argc > 0 ? std::vector<std::string>{argv, argv + argc} : std::vector{detail::program_path()};
  const char* variable = std::getenv(detail::role_variable);
  if (variable == nullptr) return;
  const std::string role = variable;
  unsetenv(detail::role_variable);  // What a task starts is an ordinary program again.
  if (role == "node") detail::run_node(code);
  if (role == detail::head_role) detail::run_head({});
  if (role == detail::describing_role) detail::describe_this_program();
  detail::run_worker(table, role.substr(role.find(' ') + 1));
}

Runtime start(const Registry& code, const StartOptions& options) {
  const std::shared_ptr<const WorkerProgram> program = worker_program(code, options);
  const std::string address = address_to_join(options);
  if (!address.empty() && !address.starts_with('/'))
    return detail::join_standalone(code, options, program, address);
  const auto connect = [&](int error_output) {
    if (!address.empty()) return AttachPoint{address, address};
    auto nodes = program ? std::make_unique<EmbeddedCluster>(program, error_output, options)
                         : std::make_unique<EmbeddedCluster>(code.table(), error_output, options);
    const std::string endpoint = nodes->endpoint();
    return AttachPoint{endpoint, endpoint, std::move(nodes)};
  };
  return Runtime{std::make_unique<Session>(code, options, program, connect, Session::Rejoin::Never)};
}

Runtime::Runtime(std::unique_ptr<Session> session)
    : Context{session->first_core()}, session_{std::move(session)} {}

Runtime::Runtime(Runtime&& other) noexcept = default;

Runtime& Runtime::operator=(Runtime&& other) noexcept {
  if (this == &other) return *this;
  shutdown();
  dispose_of(std::exchange(session_, std::move(other.session_)));
  Context::operator=(std::move(other));
  return *this;
}

Runtime::~Runtime() {
  shutdown();  // Continuations that end now may still use this object.
  dispose_of(std::move(session_));
}

Session& Runtime::session() const {
  if (!session_) throw Disconnected{"this Runtime has been moved from"};
  return *session_;
}

void Runtime::shutdown() noexcept {
  if (session_) session_->shutdown(std::nullopt);
}

bool Runtime::shutdown_within(Duration time) noexcept { return !session_ || session_->shutdown(time); }

bool Runtime::connected() const { return session_ && detail::is_connected(core()); }

std::string Runtime::address() const { return session().address(); }

bool Runtime::embedded() const { return session_ && session_->embedded(); }

NodeId Runtime::add_node(const NodeOptions& options) { return session().add_node(options); }

}  // namespace troupe
