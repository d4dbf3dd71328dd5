#include <troupe/runtime/error.hpp>
#include <troupe/train/optimizer.hpp>
#include <troupe/train/tensor_split.hpp>

#include "backend.hpp"
#include "generation/decoder.hpp"
#include "generation/loaded_model.hpp"
#include "generation/resident_parameters.hpp"
#include "generation/sampling.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

namespace troupe::train {
namespace {

void check_prompts(const Texts& prompts, const ModelShape& shape) {
  for (std::size_t index = 0; index < prompts.size(); ++index) {
    const std::vector<std::int32_t>& prompt = prompts[index];
    const std::string name = prompts.size() == 1 ? "the prompt" : fmt::format("prompt {}", index + 1);
    if (prompt.empty()) throw InvalidArgument{name + " is empty; it needs at least one token"};
    if (prompt.size() > shape.context) {
      throw InvalidArgument{
          fmt::format("{} has {} tokens, and the model's context is {}", name, prompt.size(), shape.context)};
    }
    for (const std::int32_t token : prompt) {
      if (token >= 0 && static_cast<std::size_t>(token) < shape.vocabulary) continue;
      throw InvalidArgument{fmt::format("{}'s token {} is outside the model's vocabulary of {}", name, token,
                                        shape.vocabulary)};
    }
  }
}

/// The prompts that run together with the one at `first`.
Texts turn_from(const Texts& prompts, std::size_t first, std::size_t most) {
  const auto turn = std::span{prompts}.subspan(first, std::min(most, prompts.size() - first));
  return {turn.begin(), turn.end()};
}

}  // namespace

Generator::Loaded::Loaded(const std::filesystem::path& folder, const GeneratorOptions& options)
    : source{ModelSource::locate(folder, options.hub)},
      files{source.files()},
      most_prompts{options.most_prompts} {
  if (files.scores)
    throw InvalidArgument{folder.string() +
                          " is a reward model or classifier, which scores text and writes none"};
  if (most_prompts == 0) throw InvalidArgument{"`most_prompts` is 0; it must be at least 1"};
  check_tensor_split(options.tensor_split, "the tensor split");
  if (!files.tokenizer().empty()) tokenizer.emplace(files.tokenizer(), folder / "tokenizer.json");
}

class Generator::InProcess final : public Loaded {
 public:
  InProcess(const std::filesystem::path& folder, const GeneratorOptions& options)
      : Loaded{folder, options},
        model_{{files.shape}},
        device_{open_local_device(options.device)},
        arena_{*device_},
        parameters_{model_.model().layout(), source.weights(), working_type(options.precision), arena_},
        decoder_{model_, parameters_, *device_, {.type = working_type(options.precision)}} {
    weight_bytes = {parameters_.bytes()};
    device_name = device_->name();
  }

  Predictor& predictor() override { return decoder_; }

 private:
  LanguageModel model_;
  std::unique_ptr<compute::Device> device_;
  Arena arena_;
  ResidentParameters parameters_;
  Decoder decoder_;
};

Generator::Generator(const std::filesystem::path& folder, const GeneratorOptions& options) {
  if (!options.tensor_split.empty()) {
    throw InvalidArgument{
        "a `tensor_split` needs device actors, so give the Generator a Runtime before its folder"};
  }
  loaded_ = std::make_unique<InProcess>(folder, options);
}

Generator::Generator(Generator&& other) noexcept = default;
Generator& Generator::operator=(Generator&& other) noexcept = default;
Generator::~Generator() = default;

const std::optional<Tokenizer>& Generator::tokenizer() const { return loaded_->tokenizer; }
const std::vector<std::size_t>& Generator::weight_bytes_by_entry() const { return loaded_->weight_bytes; }
std::string Generator::device_name() const { return loaded_->device_name; }

std::size_t Generator::weight_bytes() const {
  return std::reduce(loaded_->weight_bytes.begin(), loaded_->weight_bytes.end());
}

bool Generator::is_end_token(std::int32_t token) const {
  return std::ranges::count(loaded_->files.end_tokens, token) != 0;
}

std::vector<std::int32_t> Generator::generate(std::span<const std::int32_t> prompt,
                                              const SamplingOptions& options) {
  return generate_batch({{prompt.begin(), prompt.end()}}, options).front();
}

Generator::Batch Generator::generate_batch(const Batch& prompts, const SamplingOptions& options) {
  const ModelFiles& files = loaded_->files;
  check_prompts(prompts, files.shape);
  check_sampling(options);
  Batch made;
  while (made.size() < prompts.size()) {
    std::ranges::move(
        continue_texts(loaded_->predictor(), turn_from(prompts, made.size(), loaded_->most_prompts), options,
                       {files.shape.context, files.end_tokens, made.size()}),
        std::back_inserter(made));
  }
  return made;
}

std::vector<std::vector<float>> Generator::next_logits(const Batch& prompts) {
  const ModelShape& shape = loaded_->files.shape;
  check_prompts(prompts, shape);
  std::vector<std::vector<float>> rows;
  while (rows.size() < prompts.size()) {
    std::span<const float> logits =
        loaded_->predictor().start(turn_from(prompts, rows.size(), loaded_->most_prompts), 0);
    for (; !logits.empty(); logits = logits.subspan(shape.vocabulary)) {
      const auto row = logits.first(shape.vocabulary);
      rows.emplace_back(row.begin(), row.end());
    }
  }
  return rows;
}

}  // namespace troupe::train
