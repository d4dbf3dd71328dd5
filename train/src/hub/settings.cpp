#include "hub/settings.hpp"

#include <troupe/datasets/text.hpp>
#include <troupe/runtime/error.hpp>

#include "hub/http.hpp"
#include "hub/names.hpp"

#include <fmt/format.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <vector>

namespace troupe::train::hub {
namespace {

struct Variable {
  std::string name;
  std::string value;
};

std::optional<Variable> first_set(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return Variable{name, value};
  }
  return std::nullopt;
}

bool is_on(const std::optional<Variable>& variable) {
  const std::string value = variable ? lower_case(variable->value) : "";
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

std::string home_folder() {
  if (const auto home = first_set({"HOME"})) return home->value;
  passwd entry{};
  passwd* found = nullptr;
  std::vector<char> room(16384);
  getpwuid_r(getuid(), &entry, room.data(), room.size(), &found);
  if (found == nullptr)
    throw InvalidArgument{"this user has no home folder for downloaded models; set HF_HOME"};
  return found->pw_dir;
}

/// Replaces a leading ~, $NAME and ${NAME}, as Python does. A variable that is not set stays as written.
std::filesystem::path expanded(std::string path) {
  if (path == "~" || path.starts_with("~/")) path.replace(0, 1, home_folder());
  constexpr const char* name_letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
  for (std::size_t at = path.find('$'); at != std::string::npos; at = path.find('$', at)) {
    const bool braced = path[at + 1] == '{';
    const std::size_t first = at + (braced ? 2 : 1);
    const std::size_t end = std::min(path.find_first_not_of(name_letters, first), path.size());
    const char* value = std::getenv(path.substr(first, end - first).c_str());
    if (value == nullptr || (braced && path[end] != '}')) {
      ++at;
      continue;
    }
    path.replace(at, end - at + (braced ? 1 : 0), value);
    at += std::string_view{value}.size();
  }
  return std::filesystem::absolute(path);
}

/// The path in the first of `variables` that is set, or else `name` in Hugging Face's home folder.
std::filesystem::path path_from(std::initializer_list<const char*> variables, const char* name) {
  if (const auto own = first_set(variables)) return expanded(own->value);
  if (const auto home = first_set({"HF_HOME"})) return expanded(home->value) / name;
  const auto caches = first_set({"XDG_CACHE_HOME"});
  return expanded(caches ? caches->value : "~/.cache") / "huggingface" / name;
}

std::chrono::milliseconds timeout_from(const char* name) {
  constexpr std::uint64_t usual = 10;
  constexpr std::uint64_t longest = 86'400;  // People write huge numbers for "never", which libcurl refuses.
  const auto variable = first_set({name});
  const auto seconds = variable ? parse_count(trimmed(variable->value)) : usual;
  if (!seconds) {
    throw InvalidArgument{
        fmt::format("{} is {}; it must be a whole number of seconds", name, printable(variable->value))};
  }
  return std::chrono::seconds{*seconds == 0 ? usual : std::min(*seconds, longest)};
}

std::string endpoint_from_environment() {
  const auto variable = first_set({"HF_ENDPOINT"});
  if (!variable) return "https://huggingface.co";
  if (!origin_of(variable->value)) {
    throw InvalidArgument{
        fmt::format("HF_ENDPOINT is {}; it must be a URL that starts with https:// or http://",
                    printable(variable->value))};
  }
  return variable->value.substr(0, variable->value.find_last_not_of('/') + 1);
}

void read_token(HubSettings& settings) {
  if (const auto variable = first_set({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"})) {
    settings.token = trimmed(variable->value);
    settings.token_source = variable->name;
  }
  if (settings.token.empty()) {
    const std::filesystem::path file = path_from({"HF_TOKEN_PATH"}, "token");
    std::error_code ignored;
    if (status(file, ignored).type() == std::filesystem::file_type::not_found) return;
    settings.token = trimmed(datasets::read_text(file, 64 << 10U));
    settings.token_source = file;
  }
  // It goes into a header, where a line break would start another.
  if (std::ranges::any_of(settings.token,
                          [](unsigned char letter) { return letter <= ' ' || letter > '~'; })) {
    throw InvalidArgument{
        fmt::format("{} must hold a Hugging Face token alone, which is one word", settings.token_source)};
  }
}

}  // namespace

HubSettings HubSettings::from_environment() {
  HubSettings settings{.cache = path_from({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, "hub"),
                       .endpoint = endpoint_from_environment(),
                       .symlinks = !is_on(first_set({"HF_HUB_DISABLE_SYMLINKS"})),
                       .metadata_timeout = timeout_from("HF_HUB_ETAG_TIMEOUT"),
                       .download_timeout = timeout_from("HF_HUB_DOWNLOAD_TIMEOUT")};
  settings.lock_timeout = 30 * settings.download_timeout;
  if (const auto offline = first_set({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}); is_on(offline))
    settings.offline_by = offline->name;
  if (settings.offline_by.empty() && !is_on(first_set({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})))
    read_token(settings);
  if (const auto folder = first_set({"SSL_CERT_DIR"})) settings.ca_folder = folder->value;
  if (const auto bundle = first_set({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"})) {
    std::error_code ignored;
    if (std::filesystem::is_directory(bundle->value, ignored)) {
      settings.ca_folder = bundle->value;
    } else {
      settings.ca_file = bundle->value;
    }
  }
  return settings;
}

}  // namespace troupe::train::hub
