// What may come next on a command line is read from the commands' own help, so no second list can go stale.

#include "completion.hpp"

#include <troupe/runtime/error.hpp>

#include "completion_scripts.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <map>
#include <memory>
#include <sstream>
#include <string>

namespace troupe::cli {
namespace {

constexpr std::string_view completion_usage = R"(Usage: troupe completion SHELL

Prints the script that completes commands and options in a shell. A package installs all three.

Examples:
  source <(troupe completion bash)
  troupe completion fish | source

Positionals:
  SHELL                       bash, zsh or fish

Options:
  -h,--help                   Print this help message and exit
  --line WORD...              For the scripts: print what the last word of this command line can become
)";

/// Each name with its summary.
using Choices = std::map<std::string, std::string, std::less<>>;

struct HelpPage {
  Choices commands;
  Choices options;
  Choices positionals;  ///< The words that they can be, where a summary lists them.
};

/// The words of a summary that is only a list, such as "cpu or cuda (cpu)" or "bash, zsh or fish".
Choices values_in(const std::string& summary) {
  std::istringstream words{summary.substr(0, summary.find(" ("))};
  Choices values;
  std::string word;
  while (words >> word && word.ends_with(',')) values[word.substr(0, word.size() - 1)];
  values[word];
  if (!(words >> word) || word != "or" || !(words >> word)) return {};
  values[word];
  return words >> word ? Choices{} : values;
}

/// `command` holds only names that help pages have listed, never what the user typed.
std::string help_text(const std::string& command) {
  const std::string line = fmt::format("/proc/{}/exe {} --help", getpid(), command);
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> output{popen(line.c_str(), "r"), &pclose};
  if (!output) throw_errno("cannot run troupe" + command);
  std::string text;
  for (int letter = 0; (letter = std::fgetc(output.get())) != EOF;) text += static_cast<char>(letter);
  return text;
}

/// An entry is indented by two, as in "  -f,--follow VALUE    Go on". Other lines end a list or go on with
/// one.
HelpPage help_page(const std::string& command) {
  HelpPage page;
  std::istringstream lines{help_text(command)};
  std::string heading;
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with(' ')) heading = line;
    if (line.find_first_not_of(' ') != 2) continue;
    const std::string names = line.substr(2, line.find(' ', 2) - 2);
    const std::size_t summary = line.find_first_not_of(' ', line.find("  ", 2));
    const std::string text = line.substr(std::min(summary, line.size()));
    if (heading == "Commands:") page.commands[names] = text;
    if (heading == "Positionals:") page.positionals.merge(values_in(text));
    if (heading == "Options:") page.options[names.substr(names.rfind(',') + 1)] = text;
  }
  page.options["--help"] = "Describe this command";
  if (command.empty()) page.options["--version"] = "Print the version";
  return page;
}

void print_choices(Arguments words) {
  const std::string_view typed = words.back();
  std::string command;
  HelpPage page = help_page(command);
  Choices values;  // For the word after an option.
  for (const std::string_view word : words.first(words.size() - 1)) {
    const auto option = page.options.find(word);
    values = option == page.options.end() ? Choices{} : values_in(option->second);
    if (page.positionals.contains(word)) page.positionals.clear();
    if (word == "--") return;  // The rest is a job's command.
    if (page.commands.contains(word)) {
      command += " " + std::string{word};
      page = help_page(command);
    } else {
      page.commands.clear();
    }
  }
  if (values.empty()) values = page.commands.empty() ? page.positionals : page.commands;
  for (const auto& [name, summary] : typed.starts_with('-') ? page.options : values) {
    if (name.starts_with(typed)) fmt::print("{}\t{}\n", name, summary);
  }
}

}  // namespace

int completion(Arguments arguments) {
  if (arguments.size() > 2 && arguments[1] == std::string_view{"--line"}) {
    print_choices(arguments.subspan(2));
    return 0;
  }
  const std::map<std::string_view, std::string_view> texts{{"bash", bash_script},
                                                           {"zsh", zsh_script},
                                                           {"fish", fish_script},
                                                           {"--help", completion_usage},
                                                           {"-h", completion_usage}};
  const auto text = texts.find(arguments.size() == 2 ? arguments[1] : "");
  if (text == texts.end()) throw InvalidArgument{"completion takes one of bash, zsh and fish"};
  if (text->second == completion_usage || !stops_after_parsing()) fmt::print("{}", text->second);
  return 0;
}

}  // namespace troupe::cli
