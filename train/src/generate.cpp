#include <troupe/runtime/error.hpp>
#include <troupe/train/generate.hpp>

#include "backend.hpp"
#include "engine.hpp"
#include "files/hugging_face.hpp"
#include "model/resident_parameters.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

namespace troupe::train {
namespace {

std::int32_t sample(std::span<const float> logits, double temperature, std::mt19937_64& random) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    throw InvalidData{
        "the model's output is not finite, so its weights are damaged or its training diverged"};
  }
  const auto best = std::ranges::max_element(logits);
  if (temperature == 0) return static_cast<std::int32_t>(best - logits.begin());
  std::vector<double> cumulative(logits.size());
  std::transform_inclusive_scan(logits.begin(), logits.end(), cumulative.begin(), std::plus{},
                                [&](float logit) { return std::exp((logit - *best) / temperature); });
  const double drawn = static_cast<double>(random() >> 11U) * 0x1p-53 * cumulative.back();
  return static_cast<std::int32_t>(std::upper_bound(cumulative.begin(), cumulative.end() - 1, drawn) -
                                   cumulative.begin());
}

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
  if (!std::isfinite(options.temperature) || options.temperature < 0) {
    throw InvalidArgument{
        fmt::format("the temperature is {}; it must be finite, and at least 0", options.temperature)};
  }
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
        layout{gpt2_layout(files.shape)},
        device{open_local_device(options.device)},
        arena{*device},
        parameters{layout, open_weights(folder, layout), working_type(options.precision), arena},
        trunk{files.shape, {working_type(options.precision), files.shape.context, false}, arena},
        head{layout[0][0], {working_type(options.precision), 1, false}, arena},
        inputs{arena.take(compute::DType::I32, 2, files.shape.context)},
        host_inputs{arena.take(compute::DType::I32, 2, files.shape.context, compute::Memory::Host)},
        logits{arena.take(compute::DType::F32, 1, files.shape.vocabulary)},
        host_logits{arena.take(compute::DType::F32, 1, files.shape.vocabulary, compute::Memory::Host)},
        done{device->make_event()} {
    const auto positions = host_inputs.slice_rows(1, 1).elements<std::int32_t>();
    std::iota(positions.begin(), positions.end(), 0);
  }

  /// Valid until the next call.
  std::span<const float> next_logits(std::span<const std::int32_t> text) {
    std::ranges::copy(text, host_inputs.elements<std::int32_t>().begin());
    device->copy(compute::Stream::Compute, host_inputs, inputs);
    const compute::Tensor hidden =
        trunk.forward(parameters, {inputs.slice(0, text.size()), inputs.slice(inputs.cols, text.size())});
    const compute::Tensor padded = head.logits(parameters, hidden.slice_rows(text.size() - 1, 1));
    device->run(compute::Convert{padded.slice(0, logits.size()), logits});
    device->copy(compute::Stream::Compute, logits, host_logits);
    device->record(compute::Stream::Compute, done);
    device->synchronize(done, device_timeout);
    return host_logits.elements<const float>();
  }

  ModelFiles files;
  std::optional<Tokenizer> tokenizer;
  Layout layout;
  std::unique_ptr<compute::Device> device;
  Arena arena;
  ResidentParameters parameters;
  Gpt2Trunk trunk;
  LanguageHead head;
  compute::Tensor inputs;  ///< A row of tokens, then a row of positions.
  compute::Tensor host_inputs;
  compute::Tensor logits;
  compute::Tensor host_logits;
  compute::Event done;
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
  std::mt19937_64 random{options.seed};
  std::vector<std::int32_t> text{prompt.begin(), prompt.end()};
  for (std::size_t made = 0; made < options.max_tokens; ++made) {
    const auto visible = std::span{text}.last(std::min(text.size(), shape.context));
    text.push_back(sample(loaded_->next_logits(visible), options.temperature, random));
    if (options.on_token) options.on_token(text.back());
    if (is_end_token(text.back())) break;
  }
  return {text.begin() + std::ssize(prompt), text.end()};
}

}  // namespace troupe::train
