#include "options.hpp"

#include <troupe/runtime/error.hpp>

#include <fmt/core.h>
#include <CLI/CLI.hpp>

#include <algorithm>
#include <charconv>

namespace troupe::cli {
namespace {

template <class Number>
Number parse_whole_text(std::string_view option, std::string_view text, std::string_view wanted) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size()) {
    throw InvalidArgument{fmt::format("{} has \"{}\"; it must be {}", option, text, wanted)};
  }
  return value;
}

/// The words after the command's name, last first, as CLI11 takes them. `--step 2 3` becomes `--step 2,3`,
/// since CLI11 would take a file's name after the numbers for one more of them.
std::vector<std::string> words_to_parse(const CLI::App& app, Arguments arguments) {
  const auto takes_several = [&](const std::string& word) {
    const CLI::Option* option = app.get_option_no_throw(word.substr(0, word.find('=')));
    return word.starts_with("--") && option != nullptr && option->get_delimiter() == ',';
  };
  std::vector<std::string> words;
  bool in_list = false;
  for (const char* argument : arguments.subspan(1)) {
    const std::string word = argument;
    if (in_list && !word.empty() && word.find_first_not_of("0123456789,") == std::string::npos) {
      words.back() += (words.back().find('=') == std::string::npos ? "=" : ",") + word;
    } else {
      in_list = takes_several(word);
      words.push_back(word);
    }
  }
  std::ranges::reverse(words);
  return words;
}

}  // namespace

Options::Options(const std::string& command, const std::string& description)
    : app_{std::make_unique<CLI::App>(description, "troupe " + command)} {}

Options::~Options() = default;

Options& Options::required(const std::string& name, std::string& value, const std::string& help) {
  app_->add_option(name, value, help)->required()->type_name(name.starts_with('-') ? "VALUE" : "");
  return *this;
}

Options& Options::optional(const std::string& name, std::optional<std::string>& value,
                           const std::string& help) {
  app_->add_option_function<std::string>(
          name, [&value](const std::string& given) { value = given; }, help)
      ->type_name("VALUE");
  return *this;
}

Options& Options::repeated(const std::string& name, std::vector<std::string>& values,
                           const std::string& help) {
  app_->add_option(name, values, help)->allow_extra_args(false)->type_name("VALUE");
  return *this;
}

Options& Options::several(const std::string& name, std::vector<std::string>& values,
                          const std::string& help) {
  app_->add_option(name, values, help)->delimiter(',')->allow_extra_args(false)->type_name("VALUE");
  return *this;
}

Options& Options::positional(const std::string& name, std::vector<std::string>& values,
                             const std::string& help) {
  app_->add_option(name, values, help)->required()->type_name("");
  return *this;
}

Options& Options::flag(const std::string& name, bool& value, const std::string& help) {
  app_->add_flag(name, value, help);
  return *this;
}

bool Options::parse(Arguments arguments) {
  try {
    app_->parse(words_to_parse(*app_, arguments));
    return !stops_after_parsing();
  } catch (const CLI::CallForHelp&) {
    fmt::print("{}", app_->help());
    return false;
  } catch (const CLI::ParseError& error) {
    throw InvalidArgument{fmt::format("{}; see `{} --help`", error.what(), app_->get_name())};
  }
}

std::uint64_t parse_count(std::string_view option, std::string_view text) {
  return parse_whole_text<std::uint64_t>(option, text, "a whole number, not negative");
}

double parse_number(std::string_view option, std::string_view text) {
  return parse_whole_text<double>(option, text, "a number, such as 0.8");
}

}  // namespace troupe::cli
