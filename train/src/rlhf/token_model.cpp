#include "rlhf/token_model.hpp"

#include <troupe/datasets/sequences.hpp>

#include "generation/sampling.hpp"
#include "model/resident_parameters.hpp"

#include <algorithm>
#include <numeric>

namespace troupe::train::rlhf {

using compute::DType;
using compute::Tensor;

namespace {

constexpr auto compute_stream = compute::Stream::Compute;

Layout token_model_layout(const TokenModelOptions& options) {
  return options.scores ? scoring_layout(options.shape) : model_layout(options.shape);
}

TrunkOptions pass_options(const TokenModelOptions& options) {
  return {.type = working_type(options.optimizer.precision),
          .most_tokens = options.sets_per_pass * options.rows_together * options.most_inputs,
          .training = options.trained,
          .recompute = options.trained && options.recompute};
}

std::unique_ptr<Parameters> load_parameters(const TokenModelOptions& options, const Layout& layout,
                                            const ParameterSource& weights, Arena& arena,
                                            compute::Collective& collective) {
  if (!options.trained)
    return std::make_unique<ResidentParameters>(layout, weights, pass_options(options).type, arena);
  auto optimizer = std::make_unique<ShardedOptimizer>(layout, options.optimizer, arena.device(), collective);
  if (weights) optimizer->load(State::Weights, weights);
  return optimizer;
}

}  // namespace

Row Row::of_answer(std::vector<std::int32_t> prompt, std::span<const std::int32_t> answer) {
  const std::size_t first = prompt.size() - 1;
  prompt.insert(prompt.end(), answer.begin(), answer.end());
  return {std::move(prompt), first, answer.size()};
}

Row Row::of_last_token(std::vector<std::int32_t> tokens) {
  const std::size_t last = tokens.size() - 1;
  return {std::move(tokens), last, 1};
}

std::size_t longest_of(std::span<const Row> rows) {
  std::size_t longest = 0;
  for (const Row& row : rows) longest = std::max(longest, row.tokens.size());
  return longest;
}

TokenModel::TokenModel(const TokenModelOptions& options, const ParameterSource& weights,
                       compute::Device& device, compute::Collective& collective)
    : options_{options},
      device_{device},
      collective_{collective},
      layout_{token_model_layout(options)},
      arena_{device},
      trunk_{options.shape, pass_options(options), arena_},
      indices_{arena_.take(DType::I32, 3, pass_options(options).most_tokens)},
      host_indices_{arena_.take(DType::I32, 3, indices_.cols, compute::Memory::Host)},
      numbers_{arena_.take(DType::F32, indices_.cols, 1)},
      host_numbers_{arena_.take(DType::F32, indices_.cols, 1, compute::Memory::Host)},
      done_{device.make_event()},
      parameters_{load_parameters(options, layout_, weights, arena_, collective)},
      decoder_{options.shape,
               *parameters_,
               device,
               {.type = pass_options(options).type, .collective = &collective}} {
  const TrunkOptions pass = pass_options(options);
  if (!options.scores) {
    head_.emplace(options.shape, pass, arena_);
    return;
  }
  scores_ = arena_.take(pass.type, pass.most_tokens, 1);
  if (options.trained) d_hidden_ = arena_.take(pass.type, pass.most_tokens, options.shape.width);
}

double TokenModel::bytes_per_rank(const TokenModelOptions& options, compute::WorldSize world) {
  const TrunkOptions pass = pass_options(options);
  const Layout layout = token_model_layout(options);
  const std::size_t head_width = options.shape.width + (options.scores ? 0 : options.shape.vocabulary);
  return Trunk::bytes(options.shape, pass) +
         static_cast<double>(pass.most_tokens) * static_cast<double>(head_width * size_of(pass.type)) +
         (options.trained ? ShardedOptimizer::bytes_per_rank(layout, options.optimizer, world)
                          : static_cast<double>(count_parameters(layout) * size_of(pass.type)));
}

ShardedOptimizer& TokenModel::optimizer() { return dynamic_cast<ShardedOptimizer&>(*parameters_); }

void TokenModel::for_each_pass(std::size_t sets,
                               const std::function<void(std::size_t, std::size_t, bool)>& body) const {
  const std::size_t world = collective_.world().value;
  const datasets::PositionRange own = datasets::share_of({0, sets}, collective_.rank().value, world);
  const std::size_t most = (sets + world - 1) / world;
  for (std::size_t start = 0; start < most; start += options_.sets_per_pass) {
    const std::size_t first = std::min(start, own.count);
    body(own.first + first, std::min(options_.sets_per_pass, own.count - first),
         start + options_.sets_per_pass >= most);
  }
}

TokenModel::Forward TokenModel::upload(std::span<const Row> rows) {
  std::size_t length = 1;
  for (const Row& row : rows) length = std::max(length, row.first + row.count);
  // A GPU keeps a plan for each shape, so there should be few.
  length = std::min(compute::round_up(length, 8), options_.most_inputs);
  const std::size_t size = rows.size() * length;
  const std::span<std::int32_t> staged = host_indices_.slice(0, 3 * size).elements<std::int32_t>();
  std::ranges::fill(staged, -1);
  for (std::size_t index = 0; index < rows.size(); ++index) {
    const Row& row = rows[index];
    const std::span<const std::int32_t> tokens = row.tokens;
    const auto part = [&](std::size_t which) {
      return staged.subspan(which * size + index * length, length);
    };
    std::ranges::copy(tokens.first(row.first + row.count), part(0).begin());
    std::iota(part(1).begin(), part(1).end(), 0);
    if (head_)
      std::ranges::copy(tokens.subspan(row.first + 1, row.count), part(2).subspan(row.first).begin());
  }
  device_.copy(compute_stream, host_indices_.slice(0, 3 * size), indices_.slice(0, 3 * size));
  const auto uploaded = [&](std::size_t which) {
    return indices_.slice(which * size, size).view(rows.size(), length);
  };
  return {.input = {uploaded(0), uploaded(1)}, .targets = uploaded(2)};
}

Tensor TokenModel::scores_of(const Tensor& hidden) {
  const HeldLayer tables{*parameters_, 0, Pass::Forward};
  const Tensor scores = scores_.slice_rows(0, hidden.rows);
  const Tensor numbers = numbers_.slice_rows(0, hidden.rows);
  device_.run(
      compute::Linear{.input = hidden, .weight = tables.weight(layout_[0].size() - 1), .output = scores});
  device_.run(compute::Convert{scores, numbers});
  return numbers;
}

Tensor TokenModel::scores_backward(const Tensor& hidden, const Tensor& slopes) {
  const HeldLayer tables{*parameters_, 0, Pass::Backward};
  const std::size_t head = layout_[0].size() - 1;
  const Tensor d_scores = scores_.slice_rows(0, hidden.rows);
  const Tensor d_hidden = d_hidden_.slice_rows(0, hidden.rows);
  device_.run(compute::Convert{slopes, d_scores});
  device_.run(compute::LinearBackward{.input = hidden,
                                      .weight = tables.weight(head),
                                      .d_output = d_scores,
                                      .d_input = d_hidden,
                                      .d_weight = tables.gradient(head)});
  return d_hidden;
}

TokenModel::Forward TokenModel::forward(std::span<const Row> rows) {
  Forward pass = upload(rows);
  pass.hidden = trunk_.forward(*parameters_, pass.input);
  const Tensor numbers =
      head_ ? head_->losses(*parameters_, pass.hidden, pass.targets) : scores_of(pass.hidden);
  device_.copy(compute_stream, numbers, host_numbers_.slice_rows(0, numbers.size()));
  device_.record(compute_stream, done_);
  collective_.synchronize(done_);
  const double sign = head_ ? -1 : 1;  // A cross-entropy is minus a log-probability.
  for (const Row& row : rows) {
    const std::size_t start = pass.outputs.size() * pass.targets.cols + row.first;
    std::ranges::transform(host_numbers_.slice(start, row.count).elements<const float>(),
                           std::back_inserter(pass.outputs.emplace_back()),
                           [&](float number) { return sign * number; });
  }
  return pass;
}

void TokenModel::backward(std::span<const Row> rows, const Forward& pass, const Series& slopes) {
  const Tensor staged = host_numbers_.slice_rows(0, pass.hidden.rows);
  std::ranges::fill(staged.elements<float>(), 0.0F);
  for (std::size_t index = 0; index < rows.size(); ++index) {
    const Tensor part = staged.slice(index * pass.targets.cols + rows[index].first, rows[index].count);
    std::ranges::transform(slopes.at(index), part.elements<float>().begin(),
                           [](double slope) { return static_cast<float>(slope); });
  }
  const Tensor uploaded = numbers_.slice_rows(0, staged.rows);
  device_.copy(compute_stream, staged, uploaded);
  const Tensor d_hidden =
      head_ ? head_->learn(*parameters_, pass.hidden, pass.targets, optimizer().sums(), -1, uploaded)
            : scores_backward(pass.hidden, uploaded);
  trunk_.backward(*parameters_, pass.input, d_hidden);
}

Series TokenModel::evaluate(std::span<const Row> rows) {
  const std::size_t together = options_.rows_together;
  Series outputs;
  for_each_pass(rows.size() / together, [&](std::size_t first, std::size_t sets, bool /*last*/) {
    Forward pass = forward(rows.subspan(first * together, sets * together));
    std::ranges::move(pass.outputs, std::back_inserter(outputs));
  });
  return outputs;
}

TokenModel::Lesson TokenModel::learn(std::span<const Row> rows, const Slopes& slopes, std::uint64_t update,
                                     double learning_rate) {
  const std::size_t together = options_.rows_together;
  Lesson lesson;
  optimizer().begin_step();
  for_each_pass(rows.size() / together, [&](std::size_t first, std::size_t sets, bool last) {
    optimizer().begin_pass(last);
    const std::span<const Row> own = rows.subspan(first * together, sets * together);
    Forward pass = forward(own);
    Series all_slopes;
    for (std::size_t set = 0; set < sets; ++set) {
      const auto outputs = std::span{pass.outputs}.subspan(set * together, together);
      std::ranges::copy(slopes(first + set, {outputs.begin(), outputs.end()}),
                        std::back_inserter(all_slopes));
    }
    backward(own, pass, all_slopes);
    std::ranges::move(pass.outputs, std::back_inserter(lesson.outputs));
  });
  lesson.gradient_norm = optimizer().update(update, learning_rate).gradient_norm;
  return lesson;
}

Texts TokenModel::answer(const Texts& prompts, std::size_t most_tokens,
                         const std::vector<std::int32_t>& end_tokens, std::uint64_t seed) {
  Texts answers;
  for_each_pass(prompts.size(), [&](std::size_t first, std::size_t count, bool /*last*/) {
    const auto own = std::span{prompts}.subspan(first, count);
    const Continuation how{.context = options_.shape.context,
                           .end_tokens = end_tokens,
                           .first_prompt = first,
                           .lockstep = options_.trained && options_.optimizer.zero_stage == 3};
    std::ranges::copy(
        continue_texts(decoder_, {own.begin(), own.end()}, {.max_tokens = most_tokens, .seed = seed}, how),
        std::back_inserter(answers));
  });
  return answers;
}

}  // namespace troupe::train::rlhf
