#include "hub/names.hpp"

#include <troupe/runtime/error.hpp>
#include <troupe/train/hub.hpp>

#include <fmt/format.h>

#include <algorithm>

namespace troupe::train::hub {
namespace {

bool is_control(unsigned char letter) { return letter < ' ' || letter == 0x7F; }

bool is_word_letter(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
         (letter >= '0' && letter <= '9') || letter == '_';
}

/// The hub's rule for an owner and for a model's own name.
bool is_repository_part(std::string_view part) {
  const auto is_allowed = [](char letter) {
    return is_word_letter(letter) || letter == '-' || letter == '.';
  };
  return !part.empty() && part.size() <= 96 && is_word_letter(part.front()) && is_word_letter(part.back()) &&
         std::ranges::all_of(part, is_allowed) && part.find("--") == std::string_view::npos &&
         part.find("..") == std::string_view::npos;
}

bool is_repository(std::string_view text) {
  const std::size_t slash = text.find('/');
  return slash != std::string_view::npos && is_repository_part(text.substr(0, slash)) &&
         is_repository_part(text.substr(slash + 1)) && !text.ends_with(".git");
}

/// A revision may have slashes, as refs/pr/1 does.
bool is_revision(std::string_view text) {
  for (std::size_t slash = text.find('/'); slash != std::string_view::npos; slash = text.find('/')) {
    if (!is_plain_file_name(text.substr(0, slash))) return false;
    text.remove_prefix(slash + 1);
  }
  return is_plain_file_name(text);
}

}  // namespace

ModelName ModelName::parse(std::string_view text) {
  const std::size_t at = text.find('@');
  ModelName name{.repository = std::string{text.substr(0, at)},
                 .revision = std::string{at == std::string_view::npos ? "main" : text.substr(at + 1)}};
  if (!is_repository(name.repository)) {
    throw InvalidArgument{fmt::format(
        "{} is not a hub name, which has the form owner/name, with up to 96 characters in each part",
        printable(text))};
  }
  if (!is_revision(name.revision))
    throw InvalidArgument{
        fmt::format("{} must have a branch, a tag or a commit after the @, with up to 200 bytes in each part",
                    printable(text))};
  return name;
}

bool is_hash(std::string_view text) {
  return (text.size() == 40 || text.size() == 64) &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool is_plain_file_name(std::string_view text) {
  constexpr std::size_t longest = 200;  // Leaves room for a suffix within a file system's 255.
  return !text.empty() && text.size() <= longest && text != "." && text != ".." &&
         text.find_first_of("/\\") == std::string_view::npos && std::ranges::none_of(text, is_control);
}

std::string printable(std::string_view text) {
  std::string shown{text.substr(0, 300)};
  std::ranges::replace_if(shown, is_control, '?');
  return shown;
}

}  // namespace troupe::train::hub

namespace troupe::train {

bool is_hub_name(std::string_view text, const std::filesystem::path& relative_to) {
  if (!hub::is_repository(text.substr(0, text.find('@')))) return false;
  // A link counts as a folder even while it leads nowhere, as when its disk is not mounted.
  std::error_code ignored;
  const auto owner = std::filesystem::symlink_status(relative_to / text.substr(0, text.find('/')), ignored);
  return !is_directory(owner) && !is_symlink(owner);
}

}  // namespace troupe::train
