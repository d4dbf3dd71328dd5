#include "generation/decoder.hpp"

#include <troupe/runtime/error.hpp>

#include "models/family.hpp"
#include "zero/arena.hpp"

#include <algorithm>
#include <bit>

namespace troupe::train {

/// The model's graph with a cache in each attention, and memory for passes of up to some sizes.
class Decoder::Network {
 public:
  Network(const Decoder& decoder, const Sizes& sizes)
      : decoder_{decoder},
        sizes_{sizes},
        arena_{decoder.device_},
        graph_{decoder.model_.model(), decoder.options_.type},
        tokens_{graph_.input(compute::DType::I32, graph_.rows(sizes.first_tokens))},
        positions_{graph_.input(compute::DType::I32, tokens_.rows())},
        texts_{graph_.input(compute::DType::I32, tokens_.rows())},
        offsets_{graph_.shape_input(graph_.rows(sizes.texts + 1))},
        last_rows_{graph_.input(compute::DType::I32, graph_.rows(sizes.texts))},
        program_{record_logits(),
                 decoder.device_,
                 {.training = false, .collective = decoder.options_.collective}} {}

  std::span<const float> predict(const Rows& rows) {
    program_.feed(tokens_, rows.tokens);
    program_.feed(positions_, rows.positions);
    program_.feed(texts_, rows.texts);
    program_.feed(offsets_, rows.offsets);
    program_.feed(last_rows_, rows.last_rows);
    program_.forward(decoder_.parameters_);
    return program_.read_output();
  }

 private:
  nn::Value record_logits() {
    const LanguageModel& model = decoder_.model_;
    const nn::Sharding& sharding = model.model().sharding();
    const nn::Value hidden =
        model.hidden_states({tokens_, positions_, std::bind_front(&Network::attend, this)});
    if (!sharding.computes(0))
      return graph_.add({.outputs = {graph_.value(compute::DType::F32, graph_.rows(0), 1)}});

    const nn::Value padded =
        sharding.project(nn::select_rows(hidden, last_rows_), {model.head()}, std::nullopt);
    const nn::Value logits = graph_.value(padded.type(), padded.rows(), model.shape().vocabulary);
    const auto drop_padding = [=](const nn::Frame& frame) {
      frame.device().run(compute::CopyColumns{frame[padded], 0, frame[logits], 0, logits.cols()});
    };
    return nn::convert(graph_.add({.inputs = {padded}, .outputs = {logits}, .forward = drop_padding}),
                       compute::DType::F32);
  }

  /// A first pass attends within its own rows, which is faster, and later ones to the cache.
  nn::Value attend(nn::Value qkv, const compute::Heads& all_heads, std::size_t window) {
    const compute::Heads heads = nn::heads_in(qkv, all_heads);
    const compute::Tensor memory =
        arena_.take(qkv.type(), 2 * sizes_.cached_tokens * heads.keys, heads.width);
    const nn::Value output = graph_.value(qkv.type(), qkv.rows(), heads.query_cols());
    const nn::Value statistics = graph_.value(compute::DType::F32, qkv.rows(), heads.queries);
    const auto forward = [=, this](const nn::Frame& frame) {
      const std::size_t cached = decoder_.lengths_.size() * heads.keys * decoder_.room_;
      const compute::CachedRows rows{
          heads,
          frame[qkv],
          frame[texts_],
          frame[positions_],
          {heads.keys, decoder_.room_, memory.slice_rows(0, cached), memory.slice_rows(cached, cached)}};
      frame.device().run(compute::StoreInCache{rows});
      if (decoder_.continues_) {
        frame.device().run(compute::AttendToCache{rows, window, frame[output]});
        return;
      }
      // A GPU makes a plan for each set of bounds, so there are few.
      const std::size_t most_rows = std::bit_ceil(sizes_.first_tokens);
      const compute::PackedSequences sequences{
          frame[offsets_], frame.on_host(offsets_), std::bit_ceil(sizes_.texts),
          std::min(most_rows, decoder_.model_.shape().context), most_rows};
      frame.device().run(
          compute::PackedAttention{sequences, heads, window, frame[qkv], frame[output], frame[statistics]});
    };
    return graph_.add({.inputs = {qkv, texts_, positions_, offsets_},
                       .outputs = {output},
                       .forward_scratch = {statistics},
                       .forward = forward});
  }

  const Decoder& decoder_;
  Sizes sizes_;
  Arena arena_;
  nn::Graph graph_;
  nn::Value tokens_;
  nn::Value positions_;
  nn::Value texts_;
  nn::Value offsets_;
  nn::Value last_rows_;
  nn::Program program_;
};

void Decoder::Rows::clear() {
  for (auto* numbers : {&tokens, &positions, &texts, &last_rows}) numbers->clear();
  offsets.assign(1, 0);
}

void Decoder::Rows::add(std::span<const std::int32_t> text, std::int32_t first_position) {
  for (const std::int32_t token : text) {
    tokens.push_back(token);
    positions.push_back(first_position++);
    texts.push_back(static_cast<std::int32_t>(last_rows.size()));
  }
  offsets.push_back(static_cast<std::int32_t>(tokens.size()));
  last_rows.push_back(offsets.back() - 1);
}

Decoder::Decoder(const LanguageModel& model, Parameters& parameters, compute::Device& device,
                 const DecoderOptions& options)
    : model_{model}, parameters_{parameters}, device_{device}, options_{options} {}

Decoder::~Decoder() = default;

void Decoder::reserve(const Sizes& needed) {
  if (network_ && needed.texts <= reserved_.texts && needed.first_tokens <= reserved_.first_tokens &&
      needed.cached_tokens <= reserved_.cached_tokens)
    return;
  const Sizes grown{std::max(needed.texts, reserved_.texts),
                    std::max(needed.first_tokens, reserved_.first_tokens),
                    std::max(needed.cached_tokens, reserved_.cached_tokens)};
  network_.reset();
  reserved_ = {};
  network_ = std::make_unique<Network>(*this, grown);
  reserved_ = grown;
}

std::span<const float> Decoder::start(const Texts& texts, std::size_t room) {
  room_ = std::max<std::size_t>(room, 1);
  rows_.clear();
  lengths_.clear();
  for (const auto& text : texts) {
    room_ = std::max(room_, text.size());
    rows_.add(text, 0);
    lengths_.push_back(static_cast<std::int32_t>(text.size()));
  }
  reserve({texts.size(), rows_.tokens.size(), texts.size() * room_});
  continues_ = false;
  return network_->predict(rows_);
}

std::span<const float> Decoder::extend(std::span<const std::int32_t> tokens) {
  if (!network_ || tokens.size() != lengths_.size())
    throw InternalError{"a decoder needs a token for each text"};
  rows_.clear();
  for (std::size_t text = 0; text < tokens.size(); ++text) {
    if (tokens[text] >= 0 && static_cast<std::size_t>(lengths_[text]) >= room_)
      throw InternalError{"a text outgrew the room that its decoder was given"};
    rows_.add(tokens.subspan(text, 1), tokens[text] < 0 ? -1 : lengths_[text]++);
  }
  continues_ = true;
  return network_->predict(rows_);
}

}  // namespace troupe::train
