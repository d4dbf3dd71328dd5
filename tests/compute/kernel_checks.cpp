#include "compute/kernel_checks.hpp"

#include <catch2/catch.hpp>

#include <array>
#include <cmath>
#include <limits>

namespace troupe::testing {

using namespace compute;

void try_elementwise(Trial& trial, std::size_t rows, std::size_t cols) {
  Device& device = trial.device();
  const Tensor input = trial.uniform(DType::F32, rows, cols, -1, 2);
  device.run(Zero{trial.working(rows, cols)});
  device.run(Convert{input, trial.working(rows, cols)});
  const Tensor narrow = trial.working(rows, cols);
  device.run(Convert{narrow, trial.uniform(DType::F32, rows, cols)});
  device.run(Add{input, trial.uniform(DType::F32, rows, cols)});
  device.run(Sum{input, trial.uniform(DType::F32, 1, 1)});
  device.run(Sum{input, trial.uniform(DType::F32, 1, 1), true});
  device.run(CopyColumns{trial.working(rows, cols + 2), 1, trial.working(rows, cols + 3), 2, cols});
  const Tensor gated = trial.working(rows, 2 * cols, 12);
  device.run(SwiGlu{gated, trial.working(rows, cols)});
  device.run(SwiGluBackward{gated, trial.working(rows, cols), trial.working(rows, 2 * cols)});
}

void try_embedding(Trial& trial, std::size_t rows, std::size_t cols) {
  const Embed embed{trial.indices(rows, 5), trial.indices(rows, 9), trial.working(5, cols),
                    trial.working(9, cols), trial.working(rows, cols)};
  trial.device().run(embed);
  trial.device().run(
      Embed{.tokens = embed.tokens, .token_table = embed.token_table, .output = trial.working(rows, cols)});
  trial.device().run(
      EmbedBackward{embed.tokens, trial.working(rows, cols), trial.uniform(DType::F32, 5, cols)});
}

void try_layer_norm(Trial& trial, std::size_t rows, std::size_t cols, bool rms) {
  const LayerNorm norm{trial.working(rows, cols, 3),
                       trial.working(1, cols),
                       rms ? Tensor{} : trial.working(1, cols),
                       trial.working(rows, cols),
                       trial.uniform(DType::F32, rows, 2),
                       1e-2F,
                       rms};
  trial.device().run(norm);
  for (const bool residual : {false, true}) {
    const Tensor d_input = trial.working(rows, cols);
    trial.device().run(LayerNormBackward{.input = norm.input,
                                         .weight = norm.weight,
                                         .statistics = norm.statistics,
                                         .d_output = trial.working(rows, cols),
                                         .d_residual = residual ? d_input : Tensor{},
                                         .d_input = d_input,
                                         .d_weight = trial.uniform(DType::F32, 1, cols),
                                         .d_bias = rms ? Tensor{} : trial.uniform(DType::F32, 1, cols),
                                         .rms = rms});
  }
}

void try_cross_entropy(Trial& trial, std::size_t rows, std::size_t classes) {
  const auto run = [&](const Tensor& logits, const Tensor& d_logits) {
    trial.device().run(
        CrossEntropy{.logits = logits,
                     .targets = trial.indices(rows, classes),
                     .losses = trial.uniform(DType::F32, 1, rows),
                     .d_logits = d_logits,
                     .classes = classes,
                     .gradient_scale = 0.5F,
                     .row_scales = logits.cols == classes ? trial.uniform(DType::F32, 1, rows) : Tensor{}});
  };
  const Tensor extreme = trial.working(rows, classes, 200);
  run(extreme, {});
  run(extreme, trial.working(rows, classes));

  // Padding is full of NaNs, which must not matter. One in the last row's classes must show.
  const std::size_t cols = round_up(classes + 1, 8);
  std::vector<float> values(rows * cols, std::numeric_limits<float>::quiet_NaN());
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (i % cols < classes) values[i] = 4 * std::sin(static_cast<float>(i));
  }
  const Tensor in_place = trial.upload(extreme.type, rows, cols, values);
  run(in_place, in_place);
  if (rows > 0) values[(rows - 1) * cols + classes / 2] = std::numeric_limits<float>::quiet_NaN();
  run(trial.upload(extreme.type, rows, cols, values), {});
}

void try_adamw(Trial& trial, std::size_t rows, std::size_t cols) {
  for (const float squared_norm : {0.25F, 9.0F, std::numeric_limits<float>::quiet_NaN()}) {
    trial.device().run(AdamW{.weights = trial.uniform(DType::F32, rows, cols),
                             .gradients = trial.uniform(DType::F32, rows, cols),
                             .first_moment = trial.uniform(DType::F32, rows, cols),
                             .second_moment = trial.uniform(DType::F32, rows, cols, 0.1F, 1),
                             .rounded = squared_norm < 1 ? Tensor{} : trial.uniform(DType::BF16, rows, cols),
                             .squared_norm = trial.upload(DType::F32, 1, 1, {squared_norm}),
                             .step = 3,
                             .learning_rate = 0.1,
                             .beta1 = 0.9,
                             .beta2 = 0.95,
                             .epsilon = 1e-2,
                             .weight_decay = 0.2,
                             .clip_norm = 1});
  }
}

void try_linear(Trial& trial, std::size_t rows, std::size_t inputs, std::size_t outputs) {
  Device& device = trial.device();
  const Tensor input = trial.working(rows, inputs);
  const Tensor weight = trial.working(outputs, inputs);
  const Tensor bias = trial.working(1, outputs);
  const auto result = [&] { return trial.working(rows, outputs); };
  device.run(Linear{.input = input, .weight = weight, .output = result()});
  device.run(
      Linear{.input = input, .weight = weight, .bias = bias, .residual = result(), .output = result()});
  device.run(
      Linear{.input = input, .weight = weight, .bias = bias, .pre_gelu = result(), .output = result()});
  for (const bool fused : {false, true}) {
    device.run(LinearBackward{.input = input,
                              .weight = weight,
                              .input_pre_gelu = fused ? trial.working(rows, inputs, 12) : Tensor{},
                              .d_output = result(),
                              .d_input = trial.working(rows, inputs),
                              .d_weight = trial.uniform(DType::F32, outputs, inputs),
                              .d_bias = fused ? trial.uniform(DType::F32, 1, outputs) : Tensor{}});
  }
}

void try_attention(Trial& trial, const AttentionShape& shape) {
  const Attention forward{shape, trial.working(shape.rows(), 3 * shape.width(), 2),
                          trial.working(shape.rows(), shape.width()),
                          trial.uniform(DType::F32, shape.sequences * shape.heads, shape.length)};
  trial.device().run(forward);
  trial.device().run(AttentionBackward{shape, forward.qkv, forward.output, forward.statistics,
                                       trial.working(shape.rows(), shape.width()),
                                       trial.working(shape.rows(), 3 * shape.width())});
}

void try_rotary(Trial& trial, AttentionShape shape) {
  shape.heads *= 2;
  shape.head_width = round_up(shape.head_width, 2);
  for (const std::size_t kv_heads : {shape.heads, std::size_t{2}, std::size_t{1}}) {
    const Rotation rotation{shape, kv_heads, trial.indices(shape.rows(), 20),
                            trial.uniform(DType::F32, 1, shape.head_width / 2, 0, 1), 1.25F};
    const auto grouped = [&] { return trial.working(shape.rows(), rotation.grouped_width()); };
    const auto whole = [&] { return trial.working(shape.rows(), 3 * shape.width()); };
    trial.device().run(Rotate{rotation, grouped(), whole()});
    trial.device().run(RotateBackward{rotation, whole(), grouped()});
  }
}

void try_cache(Trial& trial, AttentionShape shape) {
  const std::size_t capacity = 4 * shape.length + 2;
  shape.length = 2;
  shape.heads *= 2;
  std::vector<float> places(shape.rows(), -1);
  for (std::size_t row = 0; row < places.size(); ++row) {
    if (row != 2) places[row] = static_cast<float>(row % 2 == 0 ? 0 : capacity - row);
  }
  const Tensor positions = trial.upload(DType::I32, 1, places.size(), places);
  for (const std::size_t heads : {shape.heads, std::size_t{2}}) {
    const auto table = [&] { return trial.working(shape.sequences * heads * capacity, shape.head_width); };
    const KeyValueCache cache{heads, capacity, table(), table()};
    const Tensor qkv = trial.working(shape.rows(), 3 * shape.width(), 2);
    trial.device().run(FillCache{shape, qkv, positions, cache});
    trial.device().run(
        CachedAttention{shape, qkv, positions, cache, trial.working(shape.rows(), shape.width())});
  }
}

void check_every_kernel(Device& device) {
  struct Sizes {
    std::size_t rows;
    std::size_t cols;
    std::size_t outputs;
    AttentionShape attention;
    std::size_t misalignment;
  };
  constexpr std::array cases{Sizes{0, 5, 3, {0, 4, 2, 3}, 0},     Sizes{1, 1, 1, {1, 1, 1, 1}, 0},
                             Sizes{19, 37, 11, {2, 35, 3, 5}, 0}, Sizes{16, 64, 32, {1, 32, 2, 32}, 0},
                             Sizes{8, 32, 16, {2, 8, 1, 8}, 1},   Sizes{9, 301, 7, {1, 67, 1, 9}, 3}};
  for (const DType type : {DType::F32, DType::BF16}) {
    for (const Sizes& sizes : cases) {
      const auto compare = [&](const char* kernel, const std::function<void(Trial&)>& scenario) {
        CAPTURE(kernel, sizes.rows, sizes.cols, size_of(type));
        compare_with_twin(device, type, scenario, sizes.misalignment);
      };
      compare("elementwise", [&](Trial& trial) { try_elementwise(trial, sizes.rows, sizes.cols); });
      compare("embedding", [&](Trial& trial) { try_embedding(trial, sizes.rows, sizes.cols); });
      compare("layer norm", [&](Trial& trial) { try_layer_norm(trial, sizes.rows, sizes.cols); });
      compare("RMS norm", [&](Trial& trial) { try_layer_norm(trial, sizes.rows, sizes.cols, true); });
      compare("rotary", [&](Trial& trial) { try_rotary(trial, sizes.attention); });
      compare("cache", [&](Trial& trial) { try_cache(trial, sizes.attention); });
      compare("cross-entropy", [&](Trial& trial) { try_cross_entropy(trial, sizes.rows, sizes.cols); });
      compare("AdamW", [&](Trial& trial) { try_adamw(trial, sizes.rows, sizes.cols); });
      compare("linear", [&](Trial& trial) { try_linear(trial, sizes.rows, sizes.cols, sizes.outputs); });
      compare("attention", [&](Trial& trial) { try_attention(trial, sizes.attention); });
    }
  }
}

}  // namespace troupe::testing
