#include <troupe/runtime/error.hpp>
#include <troupe/train/generate.hpp>

#include "backend.hpp"
#include "files/hugging_face.hpp"
#include "generation/decoder.hpp"
#include "generation/sampling.hpp"
#include "model/resident_parameters.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

namespace troupe::train {
namespace {

void check_request(std::span<const std::int32_t> prompt, const SamplingOptions& options,
                   const ModelShape& shape) {
  if (prompt.empty()) throw InvalidArgument{"the prompt is empty; it needs at least one token"};
  if (prompt.size() > shape.context) {
    throw InvalidArgument{
        fmt::format("the prompt has {} tokens, and the model's context is {}", prompt.size(), shape.context)};
  }
  for (const std::int32_t token : prompt) {
    if (token < 0 || static_cast<std::size_t>(token) >= shape.vocabulary) {
      throw InvalidArgument{fmt::format("the prompt's token {} is outside the model's vocabulary of {}",
                                        token, shape.vocabulary)};
    }
  }
  check_sampling(options);
}

std::optional<Tokenizer> tokenizer_of(const ModelFiles& files, const std::filesystem::path& folder) {
  if (files.tokenizer().empty()) return std::nullopt;
  return Tokenizer{files.tokenizer(), folder / "tokenizer.json"};
}

}  // namespace

struct Generator::Loaded {
  Loaded(const std::filesystem::path& folder, const GeneratorOptions& options)
      : files{ModelFiles::read(folder)},
        tokenizer{tokenizer_of(files, folder)},
        layout{model_layout(files.shape)},
        device{open_local_device(options.device)},
        arena{*device},
        parameters{layout, open_weights(folder, layout), working_type(options.precision), arena},
        decoder{files.shape, parameters, *device, {.type = working_type(options.precision)}} {}

  ModelFiles files;
  std::optional<Tokenizer> tokenizer;
  Layout layout;
  std::unique_ptr<compute::Device> device;
  Arena arena;
  ResidentParameters parameters;
  Decoder decoder;
};

Generator::Generator(const std::filesystem::path& folder, const GeneratorOptions& options)
    : loaded_{std::make_unique<Loaded>(folder, options)} {}
Generator::Generator(Generator&& other) noexcept = default;
Generator& Generator::operator=(Generator&& other) noexcept = default;
Generator::~Generator() = default;

const std::optional<Tokenizer>& Generator::tokenizer() const { return loaded_->tokenizer; }
std::size_t Generator::weight_bytes() const { return loaded_->parameters.bytes(); }
std::string Generator::device_name() const { return loaded_->device->name(); }

bool Generator::is_end_token(std::int32_t token) const {
  return std::ranges::count(loaded_->files.end_tokens, token) != 0;
}

std::vector<std::int32_t> Generator::generate(std::span<const std::int32_t> prompt,
                                              const SamplingOptions& options) {
  const ModelShape& shape = loaded_->files.shape;
  check_request(prompt, options, shape);
  return continue_texts(loaded_->decoder, {{prompt.begin(), prompt.end()}}, options,
                        {shape.context, loaded_->files.end_tokens})[0];
}

}  // namespace troupe::train
