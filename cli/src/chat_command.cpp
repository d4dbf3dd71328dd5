#include "inference_options.hpp"
#include "training_commands.hpp"

#include <unistd.h>
#include <nlohmann/json.hpp>

#include <iostream>

namespace troupe::cli {
namespace {

/// A conversation with one model. The engine's cache keeps the earlier turns, so each costs only its own
/// tokens.
class Chat {
 public:
  Chat(train::InferenceModel model, const train::InferenceOptions& options, train::GenerationRequest settings)
      : model_{std::move(model)}, engine_{model_, options}, settings_{std::move(settings)} {}

  void forget() { messages_.clear(); }

  /// Prints the answer as it comes. If it throws, the message is not kept.
  void answer(const std::string& message) {
    model_.check(model_.answer_user(message, settings_));
    nlohmann::json messages = messages_;
    messages.push_back({{"role", "user"}, {"content", message}});
    engine_.submit(request_that_fits(messages));
    ++settings_.seed;
    train::Completion whole;
    while (!engine_.idle()) {
      for (const train::RequestProgress& progress : engine_.step()) {
        progress.added.throw_if_failed();
        print_now(progress.added.text);
        whole.append(progress.added);
      }
    }
    print_now("\n");
    if (whole.finish == train::FinishReason::Length)
      fmt::print(stderr, "The answer was cut short after {} tokens\n", whole.tokens.size());
    messages.push_back({{"role", "assistant"}, {"content", whole.text}});
    messages_ = std::move(messages);
  }

 private:
  /// Drops the oldest turns until there is room for an answer.
  train::GenerationRequest request_that_fits(nlohmann::json& messages) const {
    const std::size_t room = std::min(settings_.max_tokens, model_.context() / 4);
    for (std::size_t dropped = 0;; dropped += 2) {
      train::GenerationRequest request = model_.answer_messages(messages.dump(), settings_);
      if (messages.size() == 1 || request.prompt.size() + room <= model_.context()) {
        if (dropped != 0)
          fmt::print(stderr, "The context is full, so the oldest {} messages are forgotten\n", dropped);
        return request;
      }
      messages.erase(messages.begin(), messages.begin() + 2);
    }
  }

  train::InferenceModel model_;
  train::InferenceEngine engine_;
  train::GenerationRequest settings_;
  nlohmann::json messages_ = nlohmann::json::array();
};

/// Nothing at the end of the input. A line that ends in a backslash goes on in the next.
std::optional<std::string> read_message(bool at_terminal) {
  std::string message;
  for (std::string line;;) {
    if (at_terminal) fmt::print(stderr, "{}", message.empty() ? "> " : ". ");
    if (!std::getline(std::cin, line)) return message.empty() ? std::nullopt : std::optional{message};
    if (line.ends_with('\r')) line.pop_back();
    if (line.starts_with("\uFEFF")) line.erase(0, std::string_view{"\uFEFF"}.size());
    message += line;
    if (!line.ends_with('\\')) return message;
    message.back() = '\n';
  }
}

}  // namespace

int run_chat(Arguments arguments) {
  EngineFlags engine;
  SamplingFlags sampling;
  Options parser{"chat", "Talks with a model: each line of standard input is a message."};
  engine.add_to(parser, /*one_user=*/true);
  sampling.add_to(parser, "1024");
  if (!parser.parse(arguments)) return 0;
  train::InferenceOptions options = engine.engine();
  options.most_requests = 1;
  const train::GenerationRequest settings = sampling.settings({.max_tokens = 1024});
  const train::InferenceModel model = engine.find_model();
  model.check(model.answer_user("", settings));
  Chat chat{model, options, settings};

  const bool at_terminal = isatty(STDIN_FILENO) != 0;
  if (at_terminal)
    fmt::print(
        stderr,
        "Type a message. End a line with \\ to go on. /reset starts afresh, and /exit or Ctrl-D ends.\n");
  int status = 0;
  while (const std::optional<std::string> message = read_message(at_terminal)) {
    if (*message == "/exit") break;
    try {
      if (*message == "/reset") {
        chat.forget();
      } else if (at_terminal && message->starts_with('/') &&
                 message->find_first_of(" /", 1) == std::string::npos) {
        fmt::print(stderr, "The commands are /reset and /exit\n");
      } else if (!message->empty()) {
        chat.answer(*message);
      }
    } catch (const Error& error) {
      if (error.code() != ErrorCode::InvalidArgument && error.code() != ErrorCode::InvalidData) throw;
      fmt::print(stderr, "That message is not answered: {}\n", error.what());
      if (!at_terminal) status = exit_failure;
    }
  }
  return status;
}

}  // namespace troupe::cli
