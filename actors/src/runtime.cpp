#include <troupe/actors/runtime.hpp>

#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "bundle/bundle.hpp"
#include "code_table.hpp"
#include "driver/driver.hpp"
#include "embedded/embedded_cluster.hpp"
#include "node/node_main.hpp"
#include "protocol/status_page.hpp"
#include "standing.hpp"
#include "worker/worker_main.hpp"

namespace troupe {
namespace {

using detail::Driver;
using detail::EmbeddedCluster;

std::string address_to_join(const StartOptions& options) {
  const char* variable = std::getenv("TROUPE_ADDRESS");
  std::string address = options.address.value_or(variable != nullptr ? variable : "");
  if (!address.empty() &&
      (options.nodes || !options.node_options.empty() || options.locality || options.tcp)) {
    throw InvalidArgument{"`nodes`, `node_options`, `locality` and `tcp` describe an embedded cluster, but " +
                          std::string{options.address ? "`address`" : "TROUPE_ADDRESS"} +
                          " names one to join: " + address};
  }
  if (options.token && (address.empty() || address.starts_with('/'))) {
    throw InvalidArgument{"`token` is set, but no head's HOST:PORT is given to join"};
  }
  return address;
}

}  // namespace

const std::vector<std::string>& detail::arguments_of(const Registry& code) {
  if (!code.table().arguments) {
    throw InvalidArgument{
        "call troupe::serve_if_worker(code, argc, argv) before starting Troupe: workers are this "
        "program started again, and that call is where they turn off"};
  }
  return *code.table().arguments;
}

Runtime detail::attach(const Registry& code, const StartOptions& options, const std::string& endpoint,
                       const std::string& address, std::unique_ptr<EmbeddedCluster> nodes) {
  if (options.warn_after <= Duration::zero()) throw InvalidArgument{"`warn_after` must be more than zero"};
  DriverOptions driver{.endpoint = endpoint,
                       .address = address,
                       .timeline = options.timeline,
                       .log = options.log,
                       .upload_bundle = &upload_bundle};
  driver.settings = {.settings = options.settings, .warn_after = options.warn_after};
  std::error_code no_folder;
  driver.program = {"/proc/" + std::to_string(getpid()) + "/exe", arguments_of(code), current_environment(),
                    std::filesystem::current_path(no_folder), options.worker_prefix};
  // Workers get the token from their own node.
  std::erase_if(driver.program.environment, [](const std::string& entry) {
    return entry.starts_with(std::string{token_variable} + "=");
  });
  for (std::size_t i = 0; nodes && i < nodes->size(); ++i) nodes->await_joining(i);
  return Runtime{std::make_unique<Driver>(code.table(), std::move(driver)), std::move(nodes)};
}

void serve_if_worker(const Registry& code, int argc, const char* const* argv) {
  const detail::CodeTable& table = code.table();
  table.arguments =
      argc > 0 ? std::vector<std::string>{argv, argv + argc} : std::vector{detail::program_path()};
  const char* variable = std::getenv(detail::role_variable);
  if (variable == nullptr) return;
  const std::string role = variable;
  unsetenv(detail::role_variable);  // What a task starts is an ordinary program again.
  if (role == "node") detail::run_node();
  detail::run_worker(table, role.substr(role.find(' ') + 1));
}

Runtime start(const Registry& code, const StartOptions& options) {
  const std::vector<std::string>& arguments = detail::arguments_of(code);
  const std::string address = address_to_join(options);
  if (address.starts_with('/')) return detail::attach(code, options, address, address, nullptr);
  if (!address.empty()) return detail::join_standing(code, options, address);
  auto nodes = std::make_unique<EmbeddedCluster>(arguments, options);
  const std::string endpoint = nodes->endpoint();
  return detail::attach(code, options, endpoint, endpoint, std::move(nodes));
}

Runtime::Runtime(std::unique_ptr<Driver> driver, std::unique_ptr<EmbeddedCluster> cluster)
    : Context{driver->core()}, driver_{std::move(driver)}, cluster_{std::move(cluster)} {}

Runtime::Runtime(Runtime&& other) noexcept = default;

Runtime& Runtime::operator=(Runtime&& other) noexcept {
  if (this == &other) return *this;
  shutdown();
  driver_ = std::move(other.driver_);
  cluster_ = std::move(other.cluster_);
  Context::operator=(std::move(other));
  return *this;
}

Runtime::~Runtime() { shutdown(); }

void Runtime::shutdown() noexcept {
  if (driver_) driver_->shutdown();
  cluster_.reset();
}

std::string Runtime::address() const {
  if (!driver_) throw Disconnected{"this Runtime has been moved from"};
  return driver_->address();
}

bool Runtime::embedded() const { return cluster_ && cluster_->has_head(); }

NodeId Runtime::add_node(const NodeOptions& options) {
  if (!cluster_) throw Unsupported{"add_node needs a running cluster that this Runtime embeds"};
  const NodeId node = cluster_->add_node(options);
  cluster_->await_joining(cluster_->size() - 1);
  return node;
}

}  // namespace troupe
