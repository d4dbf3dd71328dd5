// The kernels that treat each row or element on its own.

#include <troupe/runtime/error.hpp>

#include "cpu/cpu_context.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>

namespace troupe::compute {
namespace {

/// Long sums are taken in pieces of this size, and the pieces are added as doubles.
constexpr std::size_t sum_piece = 2048;

float embedding_at(const Tensor& table, std::int32_t row, std::size_t col) {
  if (row < 0) return 0;
  const std::size_t at = static_cast<std::size_t>(row) * table.cols + col;
  return table.type == DType::F32 ? table.elements<float>()[at] : table.elements<BFloat16>()[at].value();
}

}  // namespace

std::span<const std::int32_t> indices_below(const Tensor& indices, std::size_t limit) {
  const auto values = indices.elements<const std::int32_t>();
  for (const std::int32_t index : values) {
    if (index >= 0 && static_cast<std::size_t>(index) >= limit) {
      throw InvalidArgument{"index " + std::to_string(index) + " is not below " + std::to_string(limit)};
    }
  }
  return values;
}

void run_on_cpu(CpuContext& cpu, const Convert& kernel) {
  cpu.in_parallel(kernel.input.size(), [&](Share share) {
    const Tensor input = kernel.input.slice(share.begin, share.size());
    const Tensor output = kernel.output.slice(share.begin, share.size());
    if (input.type == output.type) {
      std::copy_n(static_cast<const std::byte*>(input.data), input.bytes(),
                  static_cast<std::byte*>(output.data));
    } else if (input.type == DType::F32) {
      std::ranges::transform(input.elements<float>(), output.elements<BFloat16>().begin(),
                             [](float value) { return BFloat16::from(value); });
    } else {
      std::ranges::transform(input.elements<BFloat16>(), output.elements<float>().begin(),
                             [](BFloat16 value) { return value.value(); });
    }
  });
}

void run_on_cpu(CpuContext& /*cpu*/, const CopyColumns& kernel) {
  for (std::size_t row = 0; row < kernel.input.rows; ++row) {
    const Tensor from = kernel.input.slice(row * kernel.input.cols + kernel.first_input, kernel.count);
    const Tensor to = kernel.output.slice(row * kernel.output.cols + kernel.first_output, kernel.count);
    std::copy_n(static_cast<const std::byte*>(from.data), from.bytes(), static_cast<std::byte*>(to.data));
  }
}

void run_on_cpu(CpuContext& cpu, const Add& kernel) {
  cpu.in_parallel(kernel.input.size(), [&](Share share) {
    float* total = row_of(kernel.total) + share.begin;
    cpu.math->add(row_of(kernel.input) + share.begin, total, total, share.size());
  });
}

void run_on_cpu(CpuContext& cpu, const Sum& kernel) {
  const std::span<float> parts = cpu.scratch.take(cpu.threads);
  cpu.in_parallel(kernel.input.size(), [&](Share share) {
    double part = 0;
    for (std::size_t at = share.begin; at < share.end; at += sum_piece) {
      const float* piece = row_of(kernel.input) + at;
      const std::size_t size = std::min(sum_piece, share.end - at);
      part += kernel.squares ? cpu.math->dot(piece, piece, size) : cpu.math->sum(piece, size);
    }
    parts[share.thread] = static_cast<float>(part);
  });
  *row_of(kernel.total) += static_cast<float>(std::accumulate(parts.begin(), parts.end(), 0.0));
}

void run_on_cpu(CpuContext& cpu, const Embed& kernel) {
  const auto tokens = indices_below(kernel.tokens, kernel.token_table.rows);
  const auto positions = indices_below(kernel.positions, kernel.position_table.rows);
  const Tensor& output = kernel.output;
  cpu.in_parallel(output.rows, [&](Share share) {
    for (std::size_t row = share.begin; row < share.end; ++row) {
      for (std::size_t col = 0; col < output.cols; ++col) {
        const float value = embedding_at(kernel.token_table, tokens[row], col) +
                            embedding_at(kernel.position_table, positions.empty() ? -1 : positions[row], col);
        if (output.type == DType::F32) {
          row_of(output, row)[col] = value;
        } else {
          output.elements<BFloat16>()[row * output.cols + col] = BFloat16::from(value);
        }
      }
    }
  });
}

void run_on_cpu(CpuContext& cpu, const EmbedBackward& kernel) {
  const auto indices = indices_below(kernel.indices, kernel.d_table.rows);
  // Indices repeat, so threads divide the columns.
  cpu.in_parallel(kernel.d_output.cols, [&](Share share) {
    for (std::size_t row = 0; row < indices.size(); ++row) {
      if (indices[row] < 0) continue;
      float* total = row_of(kernel.d_table, static_cast<std::size_t>(indices[row])) + share.begin;
      cpu.math->add(row_of(kernel.d_output, row) + share.begin, total, total, share.size());
    }
  });
}

void run_on_cpu(CpuContext& cpu, const LayerNorm& kernel) {
  cpu.in_parallel(kernel.input.rows, [&](Share share) {
    for (std::size_t row = share.begin; row < share.end; ++row) {
      cpu.math->layer_norm({row_of(kernel.input, row), row_of(kernel.weight), kernel.input.cols,
                            row_of(kernel.statistics) + 2 * row, kernel.rms},
                           row_of(kernel.bias), kernel.epsilon, row_of(kernel.output, row));
    }
  });
}

void run_on_cpu(CpuContext& cpu, const LayerNormBackward& kernel) {
  const std::size_t cols = kernel.input.cols;
  const std::span<float> parts = cpu.scratch.take(2 * cols * cpu.threads);
  std::ranges::fill(parts, 0.0F);
  cpu.in_parallel(kernel.input.rows, [&](Share share) {
    float* part = &parts[2 * cols * share.thread];
    for (std::size_t row = share.begin; row < share.end; ++row) {
      cpu.math->layer_norm_backward(
          {row_of(kernel.input, row), row_of(kernel.weight), cols, row_of(kernel.statistics) + 2 * row,
           kernel.rms},
          {.d_output = row_of(kernel.d_output, row),
           .d_residual = kernel.d_residual.present() ? row_of(kernel.d_residual, row) : nullptr,
           .d_input = row_of(kernel.d_input, row),
           .d_weight = part,
           .d_bias = part + cols});
    }
  });
  for (std::size_t thread = 0; thread < cpu.threads; ++thread) {
    const float* part = &parts[2 * cols * thread];
    cpu.math->add(part, row_of(kernel.d_weight), row_of(kernel.d_weight), cols);
    if (!kernel.rms) cpu.math->add(part + cols, row_of(kernel.d_bias), row_of(kernel.d_bias), cols);
  }
}

void run_on_cpu(CpuContext& cpu, const SwiGlu& kernel) {
  cpu.in_parallel(kernel.output.rows, [&](Share share) {
    for (std::size_t row = share.begin; row < share.end; ++row) {
      cpu.math->swiglu(row_of(kernel.input, row), row_of(kernel.output, row), kernel.output.cols);
    }
  });
}

void run_on_cpu(CpuContext& cpu, const SwiGluBackward& kernel) {
  cpu.in_parallel(kernel.d_output.rows, [&](Share share) {
    for (std::size_t row = share.begin; row < share.end; ++row) {
      cpu.math->swiglu_backward(row_of(kernel.input, row), row_of(kernel.d_output, row),
                                row_of(kernel.d_input, row), kernel.d_output.cols);
    }
  });
}

void run_on_cpu(CpuContext& cpu, const CrossEntropy& kernel) {
  const auto targets = indices_below(kernel.targets, kernel.classes);
  const std::size_t cols = kernel.logits.cols;
  const bool backward = kernel.d_logits.present();
  const std::span<float> unwanted = cpu.scratch.take(backward ? 0 : cols * cpu.threads);
  cpu.in_parallel(targets.size(), [&](Share share) {
    for (std::size_t row = share.begin; row < share.end; ++row) {
      const float* logits = row_of(kernel.logits, row);
      float* gradient = backward ? row_of(kernel.d_logits, row) : &unwanted[cols * share.thread];
      float& loss = row_of(kernel.losses)[row];
      if (targets[row] < 0) {
        loss = 0;
        std::fill_n(gradient, cols, 0.0F);
        continue;
      }
      const float largest = cpu.math->maximum(logits, kernel.classes);
      const float margin = largest - logits[targets[row]];
      const float sum = cpu.math->exponentials(logits, largest, gradient, kernel.classes);
      loss = margin + std::log(sum);
      if (!backward) continue;
      const float scale =
          kernel.gradient_scale * (kernel.row_scales.present() ? row_of(kernel.row_scales)[row] : 1);
      cpu.math->scale(gradient, scale / sum, gradient, kernel.classes);
      gradient[targets[row]] -= scale;
      std::fill(gradient + kernel.classes, gradient + cols, 0.0F);
    }
  });
}

void run_on_cpu(CpuContext& cpu, const AdamW& kernel) {
  const double norm = std::sqrt(static_cast<double>(*row_of(kernel.squared_norm)));
  if (!std::isfinite(norm)) return;
  const auto step = static_cast<double>(kernel.step);
  cpu.in_parallel(kernel.weights.size(), [&](Share share) {
    cpu.math->adamw({
        .weights = row_of(kernel.weights) + share.begin,
        .gradients = row_of(kernel.gradients) + share.begin,
        .first_moment = row_of(kernel.first_moment) + share.begin,
        .second_moment = row_of(kernel.second_moment) + share.begin,
        .size = share.size(),
        .gradient_scale = static_cast<float>(std::min(1.0, kernel.clip_norm / (norm + 1e-6))),
        .first_rate = static_cast<float>(1 - kernel.beta1),
        .second_rate = static_cast<float>(1 - kernel.beta2),
        .decay = static_cast<float>(1 - kernel.learning_rate * kernel.weight_decay),
        .step_size = static_cast<float>(kernel.learning_rate / (1 - std::pow(kernel.beta1, step))),
        .second_correction = static_cast<float>(1 / std::sqrt(1 - std::pow(kernel.beta2, step))),
        .epsilon = static_cast<float>(kernel.epsilon),
    });
  });
  if (kernel.rounded.present()) run_on_cpu(cpu, Convert{kernel.weights, kernel.rounded});
}

}  // namespace troupe::compute
