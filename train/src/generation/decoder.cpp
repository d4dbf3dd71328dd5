#include "generation/decoder.hpp"

#include <troupe/runtime/error.hpp>

#include "model/resident_parameters.hpp"

#include <algorithm>
#include <numeric>

namespace troupe::train {

using compute::DType;
using compute::Tensor;

namespace {

/// What a pass is given, in one tensor so that one copy takes it to the device.
struct PassIndices {
  PassIndices(const Tensor& memory, std::size_t texts, std::size_t length)
      : all{memory.slice(0, texts * (2 * length + 1))},
        tokens{all.view(texts, length)},
        positions{all.slice(tokens.size(), tokens.size()).view(texts, length)},
        last_rows{all.slice(2 * tokens.size(), texts)} {}

  Tensor all;
  Tensor tokens;
  Tensor positions;
  Tensor last_rows;  ///< Which row of the pass ends each text.
};

}  // namespace

struct Decoder::Memory {
  Memory(const ModelShape& shape, const DecoderOptions& options, const Sizes& sizes, compute::Device& device)
      : arena{device},
        trunk{shape,
              {.type = options.type,
               .most_tokens = sizes.first_tokens,
               .training = false,
               .projector = options.projector},
              arena},
        head{shape,
             {.type = options.type,
              .most_tokens = sizes.texts,
              .training = false,
              .projector = options.projector},
             arena},
        indices{arena.take(DType::I32, 1, 2 * sizes.first_tokens + sizes.texts)},
        host_indices{arena.take(DType::I32, 1, indices.cols, compute::Memory::Host)},
        last_hidden{arena.take(options.type, sizes.texts, shape.width)},
        unpadded{arena.take(options.type, sizes.texts, shape.vocabulary)},
        logits{options.type == DType::F32 ? unpadded : arena.take(DType::F32, sizes.texts, shape.vocabulary)},
        host_logits{arena.take(DType::F32, sizes.texts, shape.vocabulary, compute::Memory::Host)},
        cached(shape.layers) {
    for (std::size_t block = 0; block < shape.layers; ++block) {
      if (!options.projector->computes(1 + block)) continue;
      cached[block] =
          arena.take(options.type, 2 * sizes.cached_tokens * shape.key_value_heads(), shape.width_per_head());
    }
  }

  Arena arena;
  Trunk trunk;
  LanguageHead head;
  Tensor indices;
  Tensor host_indices;
  Tensor last_hidden;
  Tensor unpadded;
  Tensor logits;
  Tensor host_logits;
  std::vector<Tensor> cached;  ///< For each block, keys and then values.
};

Decoder::Decoder(const ModelShape& shape, Parameters& parameters, compute::Device& device,
                 DecoderOptions options)
    : shape_{shape},
      parameters_{parameters},
      device_{device},
      options_{std::move(options)},
      done_{device.make_event()},
      caches_(shape.layers) {
  if (!options_.projector) options_.projector = std::make_shared<Projector>(device);
}

Decoder::~Decoder() = default;

void Decoder::reserve(const Sizes& needed) {
  if (memory_ && needed.texts <= reserved_.texts && needed.first_tokens <= reserved_.first_tokens &&
      needed.cached_tokens <= reserved_.cached_tokens) {
    return;
  }
  const Sizes grown{std::max(needed.texts, reserved_.texts),
                    std::max(needed.first_tokens, reserved_.first_tokens),
                    std::max(needed.cached_tokens, reserved_.cached_tokens)};
  memory_.reset();
  reserved_ = {};
  memory_ = std::make_unique<Memory>(shape_, options_, grown, device_);
  reserved_ = grown;
}

std::span<const float> Decoder::start(const Texts& texts, std::size_t room) {
  std::size_t length = 1;
  for (const auto& text : texts) length = std::max(length, text.size());
  room_ = std::max(room, length);
  // A GPU plans attention for each new shape of a batch, which takes far longer than a little padding.
  if (texts.size() > 1) length = std::max(length, std::min(compute::round_up(length, 16), shape_.context));
  reserve({texts.size(), texts.size() * length, texts.size() * room_});

  const std::size_t rows = texts.size() * shape_.key_value_heads() * room_;
  for (std::size_t block = 0; block < shape_.layers; ++block) {
    const Tensor& cached = memory_->cached[block];
    if (!cached.present()) continue;
    caches_[block] = {shape_.key_value_heads(), room_, cached.slice_rows(0, rows),
                      cached.slice_rows(rows, rows)};
  }
  const PassIndices staged{memory_->host_indices, texts.size(), length};
  std::ranges::fill(staged.all.elements<std::int32_t>(), -1);
  lengths_.clear();
  for (const auto& text : texts) {
    const std::size_t first = lengths_.size() * length;
    const auto positions = staged.positions.slice(first, text.size()).elements<std::int32_t>();
    std::iota(positions.begin(), positions.end(), 0);
    std::ranges::copy(text, staged.tokens.slice(first, text.size()).elements<std::int32_t>().begin());
    staged.last_rows.elements<std::int32_t>()[lengths_.size()] =
        static_cast<std::int32_t>(first + text.size()) - 1;
    lengths_.push_back(static_cast<std::int32_t>(text.size()));
  }
  return predict(length, false);
}

std::span<const float> Decoder::extend(std::span<const std::int32_t> tokens) {
  if (!memory_ || tokens.size() != lengths_.size())
    throw InternalError{"a decoder needs a token for each text"};
  const PassIndices staged{memory_->host_indices, tokens.size(), 1};
  for (std::size_t text = 0; text < tokens.size(); ++text) {
    if (tokens[text] >= 0 && static_cast<std::size_t>(lengths_[text]) >= room_) {
      throw InternalError{"a text outgrew the room that its decoder was given"};
    }
    staged.tokens.elements<std::int32_t>()[text] = tokens[text];
    staged.positions.elements<std::int32_t>()[text] = tokens[text] < 0 ? -1 : lengths_[text]++;
    staged.last_rows.elements<std::int32_t>()[text] = static_cast<std::int32_t>(text);
  }
  return predict(1, true);
}

std::span<const float> Decoder::predict(std::size_t length, bool continues) {
  constexpr auto stream = compute::Stream::Compute;
  Memory& memory = *memory_;
  const std::size_t texts = lengths_.size();
  const PassIndices indices{memory.indices, texts, length};
  device_.copy(stream, memory.host_indices.slice(0, indices.all.size()), indices.all);
  const Tensor hidden =
      memory.trunk.forward(parameters_, {indices.tokens, indices.positions, caches_, continues});

  const bool has_head = options_.projector->computes(0);
  const Tensor result = memory.host_logits.slice_rows(0, has_head ? texts : 0);
  if (has_head) {
    const Tensor last_hidden = memory.last_hidden.slice_rows(0, texts);
    const Tensor unpadded = memory.unpadded.slice_rows(0, texts);
    const Tensor logits = memory.logits.slice_rows(0, texts);
    device_.run(compute::Embed{.tokens = indices.last_rows, .token_table = hidden, .output = last_hidden});
    device_.run(
        compute::CopyColumns{memory.head.logits(parameters_, last_hidden), 0, unpadded, 0, unpadded.cols});
    if (unpadded.type != logits.type) device_.run(compute::Convert{unpadded, logits});
    device_.copy(stream, logits, result);
  }
  device_.record(stream, done_);
  if (options_.collective != nullptr) {
    options_.collective->synchronize(done_);
  } else {
    device_.synchronize(done_, device_timeout);
  }
  return result.elements<const float>();
}

}  // namespace troupe::train
