#include <troupe/actors/runtime.hpp>

#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "code_table.hpp"
#include "driver/driver.hpp"
#include "embedded/embedded_cluster.hpp"
#include "node/node_main.hpp"
#include "protocol/status_page.hpp"
#include "worker/worker_main.hpp"

namespace troupe {
namespace {

using detail::Driver;
using detail::EmbeddedCluster;

void await_joining(Driver& driver, EmbeddedCluster& cluster, NodeId node) {
  constexpr std::chrono::milliseconds step{200};
  constexpr std::chrono::seconds patience{60};
  for (Duration waited{}; !driver.await_node(node, step); waited += step) {
    cluster.check_running(node);
    if (waited >= patience) throw Timeout{"node " + to_string(node) + " did not join within 60 s"};
  }
}

std::string address_to_join(const StartOptions& options) {
  const char* variable = std::getenv("TROUPE_ADDRESS");
  std::string address = options.address.value_or(variable != nullptr ? variable : "");
  if (address.empty()) return address;
  const std::string source = options.address ? "`address`" : "TROUPE_ADDRESS";
  if (options.nodes || !options.node_options.empty() || options.locality || options.tcp) {
    throw InvalidArgument{"`nodes`, `node_options`, `locality` and `tcp` describe an embedded cluster, but " +
                          source + " names one to join: " + address};
  }
  if (!address.starts_with('/')) {
    throw Unsupported{source + " is '" + address +
                      "'; it must be the address() of a running Runtime on this machine"};
  }
  return address;
}

detail::DriverOptions driver_options(const std::vector<std::string>& arguments, const StartOptions& options) {
  if (options.warn_after <= Duration::zero()) throw InvalidArgument{"`warn_after` must be more than zero"};
  std::error_code no_folder;
  return {.endpoint = address_to_join(options),
          .program = {.path = "/proc/" + std::to_string(getpid()) + "/exe",
                      .arguments = arguments,
                      .environment = detail::current_environment(),
                      .folder = std::filesystem::current_path(no_folder),
                      .prefix = options.worker_prefix},
          .settings = {.settings = options.settings, .warn_after = options.warn_after},
          .timeline = options.timeline,
          .log = options.log};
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
  if (role == "node") detail::run_node();
  detail::run_worker(table, role.substr(role.find(' ') + 1));
}

Runtime start(const Registry& code, const StartOptions& options) {
  const detail::CodeTable& table = code.table();
  if (!table.arguments) {
    throw InvalidArgument{
        "call troupe::serve_if_worker(code, argc, argv) before troupe::start(code): workers are "
        "this program started again, and that call is where they turn off"};
  }
  detail::DriverOptions for_driver = driver_options(*table.arguments, options);
  if (!for_driver.endpoint.empty())
    return Runtime{std::make_unique<Driver>(table, std::move(for_driver)), nullptr};

  auto cluster = std::make_unique<EmbeddedCluster>(*table.arguments, options);
  for_driver.endpoint = cluster->endpoint();
  std::unique_ptr<Driver> driver;
  try {
    driver = std::make_unique<Driver>(table, std::move(for_driver));
  } catch (const Error&) {
    cluster->check_running(detail::head_node, std::chrono::milliseconds{100});
    throw;
  }
  for (std::uint32_t node = 1; node <= cluster->size(); ++node)
    await_joining(*driver, *cluster, NodeId{node});
  return Runtime{std::move(driver), std::move(cluster)};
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
  return driver_->endpoint();
}

bool Runtime::embedded() const { return cluster_ != nullptr; }

NodeId Runtime::add_node(const NodeOptions& options) {
  if (!cluster_) throw Unsupported{"add_node needs a running cluster that this Runtime embeds"};
  const NodeId node = cluster_->add_node(options);
  await_joining(*driver_, *cluster_, node);
  return node;
}

}  // namespace troupe
