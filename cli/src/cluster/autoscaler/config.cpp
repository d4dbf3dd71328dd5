#include "cluster/autoscaler/config.hpp"

#include <troupe/runtime/error.hpp>

#include "cluster/text.hpp"
#include "protocol/demand.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <toml++/toml.h>

#include <algorithm>
#include <array>
#include <set>

namespace troupe::cli {
namespace {

constexpr auto provider_names = std::to_array<std::string_view>({"slurm", "kubernetes", "command"});
constexpr std::size_t largest_autoscaler_config = 32 << 10;
constexpr std::size_t longest_type_name = 30;
constexpr std::int64_t max_nodes_of_type = 10'000;
constexpr double longest_timeout_s = 1e7;

/// A TOML table whose keys are each asked for once. Any that is left over is refused.
class Section {
 public:
  Section(const toml::table& table, std::string prefix) : table_{table}, prefix_{std::move(prefix)} {}

  [[noreturn]] void refuse(std::string_view key, std::string_view rule) const {
    throw InvalidArgument{fmt::format("`{}{}` {}", prefix_, key, rule)};
  }

  const toml::node* find(std::string_view key) {
    known_.emplace(key);
    return table_.get(key);
  }

  void require(std::string_view key) const {
    if (!table_.contains(key)) refuse(key, "is missing");
  }

  std::string text(std::string_view key) {
    const toml::node* node = find(key);
    if (node != nullptr && !node->is_string()) refuse(key, "must be a string");
    return node != nullptr ? node->value_or(std::string{}) : "";
  }

  double number(std::string_view key, double otherwise, double most) {
    const toml::node* node = find(key);
    if (node == nullptr) return otherwise;
    const double value = node->is_number() ? node->value_or(-1.0) : -1;
    if (value >= 0 && value <= most) return value;
    refuse(key, fmt::format("must be a number from 0 to {:.0f}", most));
  }

  std::uint32_t count(std::string_view key, std::int64_t most) {
    const toml::node* node = find(key);
    if (node != nullptr && !node->is_integer()) refuse(key, "must be a whole number");
    return static_cast<std::uint32_t>(number(key, 0, static_cast<double>(most)));
  }

  Duration seconds(std::string_view key, Duration otherwise) {
    const double value = number(key, std::chrono::duration<double>{otherwise}.count(), longest_timeout_s);
    return std::chrono::duration_cast<Duration>(std::chrono::duration<double>{value});
  }

  std::vector<std::string> words(std::string_view key) {
    const toml::node* node = find(key);
    std::vector<std::string> words;
    if (node == nullptr) return words;
    const toml::array* list = node->as_array();
    if (list == nullptr || (!list->empty() && !list->is_homogeneous(toml::node_type::string)))
      refuse(key, R"(must be a list of strings, such as ["a", "b"])");
    for (const toml::node& word : *list) words.push_back(word.value_or(std::string{}));
    return words;
  }

  Section section(std::string_view key) {
    static const toml::table none;
    const toml::node* node = find(key);
    if (node != nullptr && !node->is_table()) refuse(key, "must be a table");
    return {node != nullptr ? *node->as_table() : none, fmt::format("{}{}.", prefix_, key)};
  }

  [[nodiscard]] std::vector<std::string> keys() const {
    std::vector<std::string> all;
    for (const auto& [key, value] : table_) all.emplace_back(key.str());
    return all;
  }

  void refuse_other_keys() const {
    for (const std::string& key : keys()) {
      if (!known_.contains(key))
        refuse(key,
               fmt::format("is not a key here. With this provider there are: {}", fmt::join(known_, ", ")));
    }
  }

 private:
  const toml::table& table_;
  std::string prefix_;
  std::set<std::string> known_;
};

Resources capacity_in(Section& keys, const std::string& type) {
  keys.require("cpus");
  Resources capacity{.cpus = keys.number("cpus", 0, 1e6),
                     .gpus = static_cast<double>(keys.count("gpus", 1000))};
  if (keys.find("memory") != nullptr)
    capacity.memory = parse_size(fmt::format("`node_types.{}.memory`", type), keys.text("memory"));
  Section resources = keys.section("resources");
  for (const std::string& name : resources.keys()) capacity.custom[name] = resources.number(name, 0, 1e12);
  std::ignore = detail::Amounts::from(capacity);
  return capacity;
}

void check_start_options(const Section& keys, const std::vector<std::string>& options) {
  for (const std::string& option : options) {
    const std::string_view flag = std::string_view{option}.substr(0, option.find('='));
    for (const std::string_view own :
         {"--head", "--address", "--block", "--cpus", "--memory", "--resource", "--label"}) {
      if (flag == own) keys.refuse("start_options", fmt::format("has {}, which the autoscaler decides", own));
    }
  }
}

/// The autoscaler finds a machine by its job's name.
void check_sbatch_options(const Section& keys, const std::vector<std::string>& options) {
  for (const std::string& option : options) {
    for (const char* own : {"--job-name", "-J", "--wrap", "--array", "-a", "--clusters", "-M"}) {
      if (option.starts_with(own))
        keys.refuse("sbatch_options", fmt::format("has {}, which the autoscaler decides", own));
    }
  }
}

NodeType node_type_in(Section& types, const std::string& name, const AutoscalerConfig& config) {
  // It becomes a part of a pod's name.
  if (name.empty() || name.size() > longest_type_name ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") != std::string::npos)
    types.refuse(
        name, fmt::format("must have a name of up to {} small letters, digits and '-'", longest_type_name));
  Section keys = types.section(name);
  keys.require("max");
  NodeType type{name, keys.count("min", max_nodes_of_type), keys.count("max", max_nodes_of_type),
                capacity_in(keys, name)};
  if (type.min > type.max) keys.refuse("min", "is above `max`");
  Section labels = keys.section("labels");
  for (const std::string& label : labels.keys()) type.labels[label] = labels.text(label);
  for (const std::string& key : labels.keys()) {
    if (key.empty() || key.find('=') != std::string::npos || key.starts_with("troupe."))
      labels.refuse(key, "must have a name without '=' that does not begin with troupe.");
  }
  type.start_options = keys.words("start_options");
  check_start_options(keys, type.start_options);
  if (config.provider == ProviderKind::Slurm) type.sbatch_options = keys.words("sbatch_options");
  check_sbatch_options(keys, type.sbatch_options);
  if (config.provider == ProviderKind::Kubernetes) {
    keys.require("pod");
    type.pod = config.folder / keys.text("pod");
  }
  keys.refuse_other_keys();
  return type;
}

AutoscalerConfig config_in(Section keys, const Path& folder) {
  if (keys.find("version") != nullptr && keys.count("version", INT32_MAX) != 1)
    keys.refuse("version", "is not 1, which is the one that this Troupe reads");
  keys.require("provider");
  const auto* provider = std::ranges::find(provider_names, keys.text("provider"));
  if (provider == provider_names.end()) keys.refuse("provider", "must be slurm, kubernetes or command");
  AutoscalerConfig config{.provider = static_cast<ProviderKind>(provider - provider_names.begin()),
                          .folder = folder};
  config.idle_timeout = keys.seconds("idle_timeout", config.idle_timeout);
  config.start_timeout = keys.seconds("start_timeout", config.start_timeout);
  if (config.start_timeout < std::chrono::seconds{1}) keys.refuse("start_timeout", "must be at least 1");
  if (config.provider == ProviderKind::Command) {
    config.command = keys.words("command");
    if (config.command.empty())
      keys.refuse("command", "must name the program that starts and stops machines");
    std::string& program = config.command.front();
    if (program.find('/') != std::string::npos) program = (folder / program).lexically_normal();
  }
  if (config.provider == ProviderKind::Kubernetes) {
    config.server = keys.text("server");
    if (keys.find("credentials") != nullptr) config.credentials = folder / keys.text("credentials");
  }
  Section types = keys.section("node_types");
  keys.refuse_other_keys();
  for (const std::string& name : types.keys()) config.types.push_back(node_type_in(types, name, config));
  if (config.types.empty()) keys.refuse("node_types", "needs a table such as [node_types.cpu]");
  return config;
}

}  // namespace

std::string_view name_of(ProviderKind provider) {
  return provider_names.at(static_cast<std::size_t>(provider));
}

std::string read_autoscaler_config(const Path& file) try {
  std::string text = Descriptor{file, O_RDONLY}.read(largest_autoscaler_config + 1);
  if (text.size() > largest_autoscaler_config) throw LimitExceeded{"it is past 32 KiB"};
  return text;
} catch (const Error& error) {
  throw InvalidArgument{fmt::format("--autoscale {}: {}", file.string(), error.what())};
}

AutoscalerConfig parse_autoscaler_config(std::string_view toml, const Path& file) try {
  const toml::table table = toml::parse(toml);
  return config_in({table, ""}, file.parent_path());
} catch (const toml::parse_error& error) {
  throw InvalidArgument{fmt::format("{}, line {}: {}. It must be TOML, in UTF-8", file.string(),
                                    error.source().begin.line, error.description())};
} catch (const InvalidArgument& error) {
  throw InvalidArgument{fmt::format("{}: {}", file.string(), error.what())};
}

}  // namespace troupe::cli
