#include "inference/model_runner.hpp"

#include <troupe/compute/ops/sample.hpp>

#include "models/family.hpp"

#include <algorithm>
#include <bit>

namespace troupe::train {

/// The model's graph with the cache in each attention, and the memory for one kind of pass.
class ModelRunner::Network {
 public:
  Network(const ModelRunner& runner, Kind kind)
      : runner_{runner},
        options_{runner.options_},
        kind_{kind},
        graph_{runner.model_.model(), options_.type},
        tokens_{index_input(
            padded_rows(kind == Kind::Decoding ? options_.bounds.sequences : options_.bounds.tokens))},
        positions_{graph_.input(compute::DType::I32, tokens_.rows())},
        sequences_{graph_.input(compute::DType::I32, tokens_.rows())},
        offsets_{graph_.shape_input(graph_.rows(options_.bounds.sequences + 1))},
        page_table_{index_input(padded_outputs(options_.bounds.sequences) *
                                padded_width(pages_for(runner.model_.shape().context)))},
        output_rows_{index_input(padded_outputs(options_.bounds.sequences))},
        settings_{graph_.input(compute::DType::F32, output_rows_.rows(), compute::sample_settings_cols)},
        program_{record_outputs(),
                 runner.device_,
                 {.training = false, .collective = options_.collective, .replay = kind == Kind::Decoding}} {}

  /// Of the heads that this rank attends with, for each attention.
  [[nodiscard]] const std::vector<std::size_t>& key_cols() const { return key_cols_; }

  std::span<const float> run(const InferencePass& pass) {
    const std::size_t rows = padded_rows(pass.tokens.size());
    const std::size_t outputs = kind_ == Kind::Decoding ? rows : padded_outputs(pass.output_rows.size());
    feed_padded(tokens_, pass.tokens, rows);
    feed_padded(positions_, pass.positions, rows);
    feed_padded(output_rows_, pass.output_rows, outputs);
    program_.feed(offsets_, pass.offsets);
    feed_sequences(pass, rows);
    feed_page_table(pass, kind_ == Kind::Decoding ? rows : pass.pages.size());

    // Padding takes the likeliest token, which is the least work.
    const auto padding = std::bit_cast<std::array<float, compute::sample_settings_cols>>(
        compute::SampleSettings{.temperature = 0});
    numbers_ = pass.sample_settings;
    while (numbers_.size() < outputs * padding.size())
      numbers_.insert(numbers_.end(), padding.begin(), padding.end());
    program_.feed(settings_, numbers_);

    program_.forward(runner_.parameters_);
    return program_.read_output();
  }

 private:
  // A GPU makes plans and graphs for each shape, so there it gets few shapes.
  [[nodiscard]] std::size_t padded_outputs(std::size_t count) const {
    return options_.on_gpu && count != 0 ? std::bit_ceil(count) : count;
  }
  [[nodiscard]] std::size_t padded_rows(std::size_t count) const {
    if (kind_ == Kind::Decoding) return padded_outputs(count);
    return options_.on_gpu ? compute::round_up(count, 64) : count;
  }
  [[nodiscard]] std::size_t padded_width(std::size_t pages) const {
    return options_.on_gpu ? std::bit_ceil(std::max<std::size_t>(pages, 16)) : pages;
  }

  nn::Value index_input(std::size_t most) { return graph_.input(compute::DType::I32, graph_.rows(most)); }

  void feed_padded(nn::Value input, const std::vector<std::int32_t>& indices, std::size_t count) {
    indices_ = indices;
    indices_.resize(count, -1);
    program_.feed(input, indices_);
  }

  /// Each row's sequence, and its adapter's scales.
  void feed_sequences(const InferencePass& pass, std::size_t rows) {
    indices_.clear();
    for (std::size_t sequence = 0; sequence < pass.pages.size(); ++sequence)
      indices_.resize(static_cast<std::size_t>(pass.offsets[sequence + 1]),
                      static_cast<std::int32_t>(sequence));
    indices_.resize(rows, -1);
    program_.feed(sequences_, indices_);

    const std::optional<nn::Value>& scales = graph_.adapter_scales();
    if (!scales) return;
    numbers_.clear();
    for (const std::int32_t sequence : indices_) {
      const std::vector<float>& own =
          options_.adapter_scales.at(sequence < 0 ? 0 : pass.adapters[static_cast<std::size_t>(sequence)]);
      numbers_.insert(numbers_.end(), own.begin(), own.end());
    }
    program_.feed(*scales, numbers_);
  }

  void feed_page_table(const InferencePass& pass, std::size_t sequences) {
    std::size_t width = 0;
    for (const std::vector<Page>& pages : pass.pages) width = std::max(width, padded_width(pages.size()));
    indices_.assign(sequences * width, 0);
    for (std::size_t sequence = 0; sequence < pass.pages.size(); ++sequence)
      std::ranges::copy(pass.pages[sequence], std::span{indices_}.subspan(sequence * width).begin());
    program_.feed(page_table_, indices_);
  }

  nn::Value record_outputs() {
    const LanguageModel& model = runner_.model_;
    const nn::Sharding& sharding = model.model().sharding();
    if (!options_.adapter_scales.empty())
      graph_.scale_adapters(
          graph_.input(compute::DType::F32, tokens_.rows(), options_.adapter_scales[0].size()));
    const auto attend = [&](nn::Value qkv, const compute::Heads& heads, std::size_t window) {
      return sharding.attend(qkv, heads, [&](nn::Value own_qkv, const compute::Heads& own_heads) {
        return attend_to_cache(own_qkv, nn::heads_in(own_qkv, own_heads), window);
      });
    };
    const nn::Value hidden = model.hidden_states({tokens_, positions_, attend});
    if (!sharding.computes(0))
      return graph_.add({.outputs = {graph_.value(compute::DType::F32, graph_.rows(0), 1)}});
    const nn::Value logits =
        sharding.project(nn::select_rows(hidden, output_rows_), {model.head()}, std::nullopt);
    const std::size_t vocabulary = model.shape().vocabulary;
    return kind_ == Kind::Logits ? without_padding(logits, vocabulary) : sample(logits, vocabulary);
  }

  nn::Value without_padding(nn::Value padded, std::size_t vocabulary) {
    const nn::Value logits = graph_.value(padded.type(), padded.rows(), vocabulary);
    const auto forward = [=](const nn::Frame& frame) {
      frame.device().run(compute::CopyColumns{frame[padded], 0, frame[logits], 0, vocabulary});
    };
    return nn::convert(graph_.add({.inputs = {padded}, .outputs = {logits}, .forward = forward}),
                       compute::DType::F32);
  }

  nn::Value sample(nn::Value logits, std::size_t vocabulary) {
    const nn::Value results = graph_.value(compute::DType::F32, logits.rows(), compute::sample_result_cols);
    const auto forward = [=, this](const nn::Frame& frame) {
      frame.device().run(compute::Sample{frame[logits], frame[settings_], frame[results], vocabulary});
    };
    return graph_.add({.inputs = {logits, settings_}, .outputs = {results}, .forward = forward});
  }

  nn::Value attend_to_cache(nn::Value qkv, const compute::Heads& heads, std::size_t window) {
    const std::size_t index = key_cols_.size();
    key_cols_.push_back(heads.key_cols());
    const nn::Value output = graph_.value(qkv.type(), qkv.rows(), heads.query_cols());
    const bool decoding = kind_ == Kind::Decoding;
    const auto forward = [=, this](const nn::Frame& frame) {
      if (frame[qkv].rows == 0) return;
      const auto offsets = decoding ? std::span<const std::int32_t>{} : frame.on_host(offsets_);
      const std::size_t sequences = decoding ? frame[qkv].rows : offsets.size() - 1;
      const compute::PagedRows rows{heads,
                                    frame[qkv],
                                    frame[sequences_],
                                    frame[positions_],
                                    frame[page_table_].view(sequences, frame[page_table_].size() / sequences),
                                    runner_.caches_.at(index)};
      frame.device().run(compute::StoreInPages{rows});
      frame.device().run(compute::AttendToPages{rows, window, frame[output], offsets});
    };
    nn::Node node{
        .inputs = {qkv, sequences_, positions_, page_table_}, .outputs = {output}, .forward = forward};
    if (!decoding) node.inputs.push_back(offsets_);
    return graph_.add(std::move(node));
  }

  const ModelRunner& runner_;
  const RunnerOptions& options_;
  Kind kind_;
  std::vector<std::size_t> key_cols_;
  nn::Graph graph_;
  nn::Value tokens_;
  nn::Value positions_;
  nn::Value sequences_;
  nn::Value offsets_;
  nn::Value page_table_;
  nn::Value output_rows_;
  nn::Value settings_;
  nn::Program program_;
  // Kept from pass to pass, to save allocating them.
  std::vector<std::int32_t> indices_;
  std::vector<float> numbers_;
};

ModelRunner::ModelRunner(const LanguageModel& model, Parameters& parameters, compute::Device& device,
                         RunnerOptions options)
    : model_{model}, parameters_{parameters}, options_{std::move(options)}, device_{device} {
  // These take their memory before the cache takes what is left.
  static_cast<void>(network(Kind::Sampling));
  if (options_.on_gpu) static_cast<void>(network(Kind::Decoding));
}

ModelRunner::~ModelRunner() = default;

ModelRunner::Network& ModelRunner::network(Kind kind) {
  std::unique_ptr<Network>& made = networks_[kind];
  if (!made) made = std::make_unique<Network>(*this, kind);
  return *made;
}

std::size_t ModelRunner::page_bytes() const {
  std::size_t elements = 0;
  for (const std::size_t cols : networks_.at(Kind::Sampling)->key_cols()) elements += 2 * page_tokens * cols;
  return elements * size_of(options_.type);
}

void ModelRunner::free_cache() {
  if (!cache_memory_) return;
  // Its recorded graphs have the cache's addresses.
  if (networks_.erase(Kind::Decoding) != 0) static_cast<void>(network(Kind::Decoding));
  caches_.clear();
  cache_memory_.reset();
}

void ModelRunner::allocate_cache(std::size_t pages) {
  cache_memory_ = std::make_unique<Arena>(device_);
  for (const std::size_t cols : network(Kind::Sampling).key_cols()) {
    const auto table = [&] { return cache_memory_->take(options_.type, pages, page_tokens * cols); };
    caches_.push_back({table(), table()});
  }
}

std::span<const float> ModelRunner::run(const InferencePass& pass) {
  if (pass.wants_logits) return network(Kind::Logits).run(pass);
  const bool decoding = options_.on_gpu && !pass.tokens.empty() && pass.tokens.size() == pass.pages.size();
  return network(decoding ? Kind::Decoding : Kind::Sampling).run(pass);
}

}  // namespace troupe::train
