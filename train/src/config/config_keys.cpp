#include "config/config_keys.hpp"

#include <troupe/datasets/text.hpp>

#include "config/key_suggestions.hpp"

namespace troupe::train {
namespace {

constexpr std::uint64_t most_config_bytes = 64 << 10U;
constexpr int deepest_toml = 256;  // What toml++ allows lists. It does not count dotted keys.

std::string_view without_spaces(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

/// Printing a value is recursive, so one that is nested too deep would overflow the stack.
bool is_nested_past(int levels, const toml::node& node) {
  if (node.is_value()) return false;
  const auto is_deep = [&](const toml::node& inner) { return is_nested_past(levels - 1, inner); };
  if (levels == 0) return true;
  if (const toml::array* list = node.as_array()) return std::ranges::any_of(*list, is_deep);
  return std::ranges::any_of(*node.as_table(), [&](const auto& entry) { return is_deep(entry.second); });
}

void require_shallow(const Setting& setting) {
  if (setting.node == nullptr || !is_nested_past(deepest_toml, *setting.node)) return;
  throw InvalidArgument{
      fmt::format("{}: {:.80} is nested more than {} deep", setting.origin, setting.key, deepest_toml)};
}

}  // namespace

void Setting::refuse_key(const std::vector<std::string>& known) const {
  const std::string shown = key.substr(0, 200);
  throw InvalidArgument{fmt::format("{}: unknown key {}; {}", origin, shown, advice_on_key(shown, known))};
}

GivenKeys::GivenKeys(const std::filesystem::path& file, std::span<const std::string_view> sections,
                     const std::vector<std::string>& overrides)
    : file_{file} {
  if (in_object_store(file))
    throw InvalidArgument{file_ + ": a config must be a local file; the paths in it may be s3://"};
  try {
    tables_.push_back(toml::parse(datasets::read_text(file, most_config_bytes)));
  } catch (const toml::parse_error& error) {
    throw InvalidArgument{fmt::format("{}:{}: this is not valid TOML: {}", file_, error.source().begin.line,
                                      error.description())};
  } catch (const Error& error) {
    throw InvalidArgument{error.what()};
  }
  const std::filesystem::path folder = std::filesystem::absolute(file).parent_path();
  const auto add = [&](const std::string& key, const toml::node& node) {
    const Setting setting{key, fmt::format("{}:{}", file_, node.source().begin.line), folder, &node};
    require_shallow(setting);
    // To TOML, "run.steps" in quotes is not the `steps` of [run], so a valid file can have both.
    if (const auto [earlier, added] = settings_.emplace(key, setting); !added) {
      throw InvalidArgument{fmt::format("{}: {:.200} is also given at {}; keep one", setting.origin, key,
                                        earlier->second.origin)};
    }
  };
  for (const auto& [section, content] : tables_.front()) {
    const bool known = std::ranges::count(sections, section.str()) != 0;
    if (!content.is_table() && known) {
      throw InvalidArgument{fmt::format("{0}: {1} must be one section, headed [{1}]", file_, section.str())};
    }
    if (!content.is_table() || (!known && content.as_table()->empty())) {
      add(std::string{section.str()}, content);
      continue;
    }
    for (const auto& [name, value] : *content.as_table())
      add(fmt::format("{}.{}", section.str(), name.str()), value);
  }
  for (const std::string& assignment : overrides) replace(assignment);
}

GivenKeys::GivenKeys(const std::vector<std::string>& overrides) : tables_(1) {
  for (const std::string& assignment : overrides) replace(assignment);
}

void GivenKeys::replace(std::string_view assignment) {
  if (assignment.size() > most_config_bytes) {
    throw InvalidArgument{fmt::format("--set {:.40}... has {} bytes; the limit is {}", assignment,
                                      assignment.size(), most_config_bytes)};
  }
  const std::size_t equals = assignment.find('=');
  if (equals == std::string_view::npos) {
    throw InvalidArgument{fmt::format("--set {} must have the form section.key=value", assignment)};
  }
  Setting setting{.key = std::string{without_spaces(assignment.substr(0, equals))},
                  .origin = "--set",
                  .folder = std::filesystem::current_path(),
                  .raw_text = std::string{without_spaces(assignment.substr(equals + 1))}};
  try {
    const toml::table& table = tables_.emplace_back(toml::parse("value = " + *setting.raw_text));
    if (table.size() == 1) setting.node = table.get("value");
  } catch (const toml::parse_error&) {
    setting.node = nullptr;  // A bare string.
  }
  require_shallow(setting);
  // Overriding `steps` drops `epochs`, and the other way round. The same goes for the two warm-up keys.
  const std::string section = setting.key.substr(0, setting.key.find('.'));
  for (const auto& [one, other] : {std::pair{".steps", ".epochs"}, {".warmup_steps", ".warmup_share"}}) {
    if (setting.key == section + one) settings_.erase(section + other);
    if (setting.key == section + other) settings_.erase(section + one);
  }
  settings_[setting.key] = setting;
}

void GivenKeys::require(const std::string& key, std::string_view otherwise) const {
  if (!has(key)) throw InvalidArgument{fmt::format("{}: {} is missing{}", file_, key, otherwise)};
}

}  // namespace troupe::train
