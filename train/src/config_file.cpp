// Reads a config's keys and checks their types. Whether the values make sense is check_config's job.

#include <troupe/datasets/text.hpp>
#include <troupe/runtime/error.hpp>
#include <troupe/train/config.hpp>

#include <fmt/format.h>
#include <toml++/toml.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <list>
#include <map>
#include <numeric>
#include <sstream>

namespace troupe::train {
namespace {

constexpr std::uint64_t most_config_bytes = 64 << 10U;

/// One key's value, from the file or from an override.
struct Setting {
  std::string key;
  std::string origin;                ///< "run.toml:7" or "--set"
  std::filesystem::path folder;      ///< What its paths are relative to.
  const toml::node* node = nullptr;  ///< Null for an override that is not TOML.
  std::optional<std::string> typed;  ///< An override as it was typed.

  [[noreturn]] void refuse(std::string_view wanted) const {
    std::ostringstream shown;
    if (typed) {
      shown << (typed->empty() ? "empty" : *typed);
    } else if (node->is_table()) {
      shown << "a table";
    } else {
      shown << toml::toml_formatter{*node, toml::format_flags::allow_unicode_strings};
    }
    throw InvalidArgument{fmt::format("{}: {} is {}; it must be {}", origin, key, shown.str(), wanted)};
  }

  template <class T>
  [[nodiscard]] std::optional<T> as() const {
    return node != nullptr ? node->value_exact<T>() : std::nullopt;
  }
  [[nodiscard]] const toml::array* list() const { return node != nullptr ? node->as_array() : nullptr; }

  [[nodiscard]] std::uint64_t count() const {
    if (const auto whole = as<std::int64_t>(); whole && *whole >= 0)
      return static_cast<std::uint64_t>(*whole);
    const double real = as<double>().value_or(-1);  // Such as 1e4.
    if (real < 0 || real > 1e15 || real != std::floor(real)) refuse("a whole number, not negative");
    return static_cast<std::uint64_t>(real);
  }

  [[nodiscard]] double number() const {
    if (const auto whole = as<std::int64_t>()) return static_cast<double>(*whole);
    if (!as<double>()) refuse("a number");
    return *as<double>();
  }

  [[nodiscard]] bool flag() const {
    if (!as<bool>()) refuse("true or false");
    return *as<bool>();
  }

  [[nodiscard]] std::string any_text() const {
    if (!as<std::string>() && !typed) refuse("a string");
    return as<std::string>().value_or(typed.value_or(""));
  }

  [[nodiscard]] std::string text() const {
    std::string value = as<std::string>().value_or(typed.value_or(""));
    if (value.empty()) refuse("a string that is not empty");
    return value;
  }

  /// The enumerator at the position of the name that was given.
  template <class Enum>
  [[nodiscard]] Enum choice(std::initializer_list<std::string_view> names) const {
    const auto* found = std::ranges::find(names, as<std::string>().value_or(typed.value_or("")));
    if (found == names.end()) refuse(fmt::format("\"{}\"", fmt::join(names, "\" or \"")));
    return static_cast<Enum>(found - names.begin());
  }

  [[nodiscard]] std::string resolve(const std::string& path) const {
    if (path.find("://") != std::string::npos) refuse("a local path; URLs are not supported");
    // In double quotes, TOML reads the backslashes of "data\new.txt" as escapes.
    if (path.empty() || std::ranges::any_of(path, [](unsigned char letter) { return letter < ' '; })) {
      refuse("a path, with / between folders");
    }
    return folder / path;
  }
  [[nodiscard]] std::string path() const { return resolve(text()); }

  [[nodiscard]] std::vector<std::string> paths() const {
    if (list() == nullptr) return {path()};
    std::vector<std::string> result;
    for (const toml::node& entry : *list()) {
      if (!entry.is_string()) refuse("a path or a list of paths");
      result.push_back(resolve(entry.ref<std::string>()));
    }
    return result;
  }
};

void set_betas(Config& config, const Setting& setting) {
  const toml::array* pair = setting.list();
  if (pair == nullptr || pair->size() != 2 || !(*pair)[0].is_number() || !(*pair)[1].is_number()) {
    setting.refuse("two numbers, such as [0.9, 0.95]");
  }
  config.optimizer.beta1 = (*pair)[0].value_or(-1.0);
  config.optimizer.beta2 = (*pair)[1].value_or(-1.0);
}

void set_tokenizer(Config& config, const Setting& setting) {
  config.data.tokenizer = setting.text() == "bytes" ? "bytes" : setting.path();
}

void refuse_planned(Config& /*config*/, const Setting& setting) {
  throw InvalidArgument{fmt::format("{}: {} is not supported yet", setting.origin, setting.key)};
}

struct Key {
  std::string_view name;
  void (*set)(Config&, const Setting&);
};

// clang-format off
constexpr auto config_keys = std::to_array<Key>({
    {"model.from",                    [](Config& c, const Setting& s) { c.model.from = s.path(); }},
    {"model.architecture",            [](Config& c, const Setting& s) {
                                        c.model.shape.architecture = s.choice<Architecture>({"gpt2", "llama"}); }},
    {"model.layers",                  [](Config& c, const Setting& s) { c.model.shape.layers = s.count(); }},
    {"model.heads",                   [](Config& c, const Setting& s) { c.model.shape.heads = s.count(); }},
    {"model.width",                   [](Config& c, const Setting& s) { c.model.shape.width = s.count(); }},
    {"model.context",                 [](Config& c, const Setting& s) { c.model.shape.context = s.count(); }},
    {"model.vocabulary",              [](Config& c, const Setting& s) { c.model.shape.vocabulary = s.count(); }},
    {"model.inner_width",             [](Config& c, const Setting& s) { c.model.shape.inner_width = s.count(); }},
    {"model.kv_heads",                [](Config& c, const Setting& s) { c.model.shape.kv_heads = s.count(); }},
    {"model.tied_head",               [](Config& c, const Setting& s) { c.model.shape.tied_head = s.flag(); }},
    {"model.rope_theta",              [](Config& c, const Setting& s) { c.model.shape.rotary.base = s.number(); }},
    {"data.train",                    [](Config& c, const Setting& s) { c.data.train = s.paths(); }},
    {"data.validation",               [](Config& c, const Setting& s) { c.data.validation = s.paths(); }},
    {"data.tokenizer",                set_tokenizer},
    {"data.sequence_length",          [](Config& c, const Setting& s) { c.data.sequence_length = s.count(); }},
    {"data.shuffle",                  [](Config& c, const Setting& s) { c.data.shuffle = s.flag(); }},
    {"data.text_column",              [](Config& c, const Setting& s) { c.data.text_column = s.text(); }},
    {"data.chat_format",              [](Config& c, const Setting& s) {
                                        c.data.chat_format = s.choice<ChatFormat>({"chatml", "llama3", "plain"}); }},
    {"data.system_prompt",            [](Config& c, const Setting& s) { c.data.system_prompt = s.any_text(); }},
    {"data.locality",                 [](Config& c, const Setting& s) { c.data.locality = s.flag(); }},
    {"optimizer.learning_rate",       [](Config& c, const Setting& s) { c.optimizer.learning_rate = s.number(); }},
    {"optimizer.betas",               set_betas},
    {"optimizer.epsilon",             [](Config& c, const Setting& s) { c.optimizer.epsilon = s.number(); }},
    {"optimizer.weight_decay",        [](Config& c, const Setting& s) { c.optimizer.weight_decay = s.number(); }},
    {"optimizer.clip_norm",           [](Config& c, const Setting& s) { c.optimizer.clip_norm = s.number(); }},
    {"optimizer.schedule",            [](Config& c, const Setting& s) {
                                        c.optimizer.schedule = s.choice<Schedule>({"cosine", "constant"}); }},
    {"optimizer.warmup_steps",        [](Config& c, const Setting& s) { c.optimizer.warmup_steps = s.count(); }},
    {"optimizer.final_learning_rate", [](Config& c, const Setting& s) {
                                        c.optimizer.final_learning_rate = s.number(); }},
    {"run.steps",                     [](Config& c, const Setting& s) { c.run.steps = s.count(); }},
    {"run.batch",                     [](Config& c, const Setting& s) { c.run.batch = s.count(); }},
    {"run.micro_batch",               [](Config& c, const Setting& s) { c.run.micro_batch = s.count(); }},
    {"run.workers",                   [](Config& c, const Setting& s) { c.run.workers = s.count(); }},
    {"run.zero_stage",                [](Config& c, const Setting& s) { c.run.zero_stage = s.count(); }},
    {"run.precision",                 [](Config& c, const Setting& s) {
                                        c.run.precision = s.choice<Precision>({"fp32", "bf16"}); }},
    {"run.device",                    [](Config& c, const Setting& s) {
                                        c.run.device = s.choice<DeviceChoice>({"cpu", "cuda", "auto"}); }},
    {"run.seed",                      [](Config& c, const Setting& s) { c.run.seed = s.count(); }},
    {"run.output",                    [](Config& c, const Setting& s) { c.run.output = s.path(); }},
    {"run.checkpoint_every",          [](Config& c, const Setting& s) { c.run.checkpoint_every = s.count(); }},
    {"run.keep_checkpoints",          [](Config& c, const Setting& s) { c.run.keep_checkpoints = s.count(); }},
    {"run.epochs",                    [](Config& c, const Setting& s) { c.run.epochs = s.number(); }},
    {"run.max_restarts",              refuse_planned},
    {"run.tensor_split",              refuse_planned},
});
// clang-format on

constexpr auto config_sections = std::to_array<std::string_view>({"model", "data", "optimizer", "run"});

/// What other trainers call some of the keys, where no spelling would lead to them.
constexpr auto foreign_names =
    std::to_array<std::pair<std::string_view, std::string_view>>({{"lr", "optimizer.learning_rate"},
                                                                  {"min_lr", "optimizer.final_learning_rate"},
                                                                  {"grad_clip", "optimizer.clip_norm"},
                                                                  {"max_grad_norm", "optimizer.clip_norm"},
                                                                  {"block_size", "data.sequence_length"},
                                                                  {"seq_len", "data.sequence_length"},
                                                                  {"n_embd", "model.width"},
                                                                  {"hidden_size", "model.width"},
                                                                  {"vocab_size", "model.vocabulary"},
                                                                  {"dtype", "run.precision"}});

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t at = 1; at < row.size(); ++at) {
      const std::size_t replaced =
          diagonal + (std::tolower(static_cast<unsigned char>(letter)) == b[at - 1] ? 0 : 1);
      diagonal = std::exchange(row[at], std::min({row[at] + 1, row[at - 1] + 1, replaced}));
    }
  }
  return row.back();
}

std::string_view nearest_key(std::string_view unknown) {
  const auto last_part = [](std::string_view key) { return key.substr(key.rfind('.') + 1); };
  for (const auto& [foreign, key] : foreign_names) {
    if (foreign == last_part(unknown)) return key;
  }
  // The name counts for more than the section, since a right name is often put in a wrong section.
  return std::ranges::min(config_keys, {},
                          [&](const Key& key) {
                            const std::string_view name = last_part(key.name);
                            const bool contained = last_part(unknown).find(name) != std::string_view::npos;
                            return std::pair{std::min<std::size_t>(edit_distance(last_part(unknown), name),
                                                                   contained ? 3 : SIZE_MAX),
                                             edit_distance(unknown, key.name)};
                          })
      .name;
}

/// The keys that a file and its overrides give. An override replaces the file's value unread.
class GivenKeys {
 public:
  explicit GivenKeys(const std::filesystem::path& file) : file_{file} {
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
      settings_[key] = {key, fmt::format("{}:{}", file_, node.source().begin.line), folder, &node};
    };
    for (const auto& [section, content] : tables_.front()) {
      const bool known = std::ranges::count(config_sections, section.str()) != 0;
      if (!content.is_table() && known) {
        throw InvalidArgument{
            fmt::format("{0}: {1} must be one section, headed [{1}]", file_, section.str())};
      }
      if (!content.is_table() || (!known && content.as_table()->empty())) {
        add(std::string{section.str()}, content);
        continue;
      }
      for (const auto& [name, value] : *content.as_table())
        add(fmt::format("{}.{}", section.str(), name.str()), value);
    }
  }

  void replace(std::string_view assignment) {
    const std::size_t equals = assignment.find('=');
    if (equals == std::string_view::npos) {
      throw InvalidArgument{fmt::format("--set {} must have the form section.key=value", assignment)};
    }
    Setting setting{.key = std::string{trimmed(assignment.substr(0, equals))},
                    .origin = "--set",
                    .folder = std::filesystem::current_path(),
                    .typed = std::string{trimmed(assignment.substr(equals + 1))}};
    try {
      const toml::table& table = tables_.emplace_back(toml::parse("value = " + *setting.typed));
      if (table.size() == 1) setting.node = table.get("value");
    } catch (const toml::parse_error&) {
      setting.node = nullptr;  // A bare string.
    }
    // A run has one length, however it is counted.
    if (setting.key == "run.steps") settings_.erase("run.epochs");
    if (setting.key == "run.epochs") settings_.erase("run.steps");
    settings_[setting.key] = setting;
  }

  void apply(Config& config) const {
    for (const auto& [name, setting] : settings_) {
      const auto* key = std::ranges::find(config_keys, name, &Key::name);
      if (key == config_keys.end()) {
        throw InvalidArgument{
            fmt::format("{}: unknown key {}; did you mean {}?", setting.origin, name, nearest_key(name))};
      }
      key->set(config, setting);
    }
  }

  [[nodiscard]] bool has(const std::string& key) const { return settings_.contains(key); }

  void require(const std::string& key, std::string_view otherwise = "") const {
    if (!has(key)) throw InvalidArgument{fmt::format("{}: {} is missing{}", file_, key, otherwise)};
  }

 private:
  static std::string_view trimmed(std::string_view text) {
    text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
    return text.substr(0, text.find_last_not_of(' ') + 1);
  }

  std::string file_;
  std::list<toml::table> tables_;  ///< Own the settings' nodes.
  std::map<std::string, Setting> settings_;
};

void require_one_model(const GivenKeys& settings, const ModelShape& shape) {
  if (settings.has("model.from")) {
    for (const Key& key : config_keys) {
      const std::string name{key.name};
      if (name.starts_with("model.") && name != "model.from" && settings.has(name)) {
        throw InvalidArgument{name + " cannot be given with model.from, whose config.json settles it"};
      }
    }
    return;
  }
  for (const std::string name : {"layers", "heads", "width", "context", "vocabulary"}) {
    settings.require("model." + name, "; give it, or model.from");
  }
  for (const std::string key : {"model.kv_heads", "model.tied_head", "model.rope_theta"}) {
    if (settings.has(key) && !shape.is_llama())
      throw InvalidArgument{key + R"( needs model.architecture = "llama")"};
  }
}

}  // namespace

Config read_config(const std::filesystem::path& file, const std::vector<std::string>& overrides) {
  GivenKeys settings{file};
  for (const std::string& assignment : overrides) settings.replace(assignment);
  Config config;
  config.run.output = std::filesystem::absolute(file).parent_path() / "runs" / file.stem();
  settings.apply(config);

  require_one_model(settings, config.model.shape);
  settings.require("data.train");
  if (!settings.has("run.epochs")) settings.require("run.steps", "; give it, or run.epochs");
  return config;
}

}  // namespace troupe::train
