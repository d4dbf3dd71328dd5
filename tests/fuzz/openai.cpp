// Instrument: cli/src/serve/openai_*.cpp

#include "files/hugging_face.hpp"
#include "serve/openai_request.hpp"
#include "serve/openai_response.hpp"
#include "support/scratch_folder.hpp"
#include "targets.hpp"

#include <nlohmann/json.hpp>

namespace troupe::fuzz {
namespace {

const cli::ServedModel& served_model() {
  static const testing::ScratchFolder folder;
  static const cli::ServedModel served = [] {
    auto files =
        train::ModelFiles::describe({.layers = 1, .heads = 1, .width = 1, .context = 128, .vocabulary = 256});
    files.set_tokenizer(train::Tokenizer::bytes_json());
    train::save_model(folder / "tiny", files, [](auto&&... /*zeros will do*/) {});
    return cli::ServedModel{train::InferenceModel{folder / "tiny", {.chat_format = train::ChatFormat::Plain}},
                            "tiny"};
  }();
  return served;
}

}  // namespace

/// The body of a request to `troupe serve`. It goes to the chat endpoint if it mentions messages.
void openai(std::string_view input) {
  const cli::ServedModel& served = served_model();
  const bool is_chat = input.find("messages") != std::string_view::npos;
  cli::OpenAiRequest request;
  try {
    request = cli::parse_openai_request(is_chat ? cli::Endpoint::Chat : cli::Endpoint::Completions,
                                        std::string{input}, served, 1);
  } catch (const cli::ApiError& error) {
    insist(error.status / 100 == 4, "a bad request is the client's fault");
    insist(nlohmann::json::accept(cli::error_body(error)), "an error's body is JSON");
    throw InvalidArgument{error.what()};
  } catch (const Error& error) {
    throw std::logic_error{std::string{"a refusal has no HTTP status: "} + error.what()};
  }
  insist(!request.choices.empty() && request.choices.size() <= cli::most_choices &&
             request.choices.size() % request.n == 0,
         "each prompt has n choices, within the limit");
  for (const train::GenerationRequest& choice : request.choices) {
    insist(!choice.prompt.empty() && choice.prompt.size() + choice.max_tokens <= served.model.context(),
           "a choice fits the context");
  }
}

}  // namespace troupe::fuzz
