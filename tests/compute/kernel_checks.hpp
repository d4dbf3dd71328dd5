#pragma once

#include <troupe/compute/device.hpp>

#include "compute/twin_trial.hpp"

/// Scenarios for `compare_with_twin`, which hold any Device to the kernels' contracts.
namespace troupe::testing {

void try_elementwise(Trial& trial, std::size_t rows, std::size_t cols);
void try_sums(Trial& trial, std::size_t rows, std::size_t cols);
void try_activations(Trial& trial, std::size_t rows, std::size_t cols);
void try_matmul(Trial& trial, std::size_t rows, std::size_t depth, std::size_t cols);
void try_head_norm(Trial& trial, std::size_t rows, const compute::Heads& heads);
void try_embedding(Trial& trial, std::size_t rows, std::size_t cols);
void try_layer_norm(Trial& trial, std::size_t rows, std::size_t cols, bool rms = false);
void try_cross_entropy(Trial& trial, std::size_t rows, std::size_t classes);
void try_adamw(Trial& trial, std::size_t rows, std::size_t cols);
void try_linear(Trial& trial, std::size_t rows, std::size_t inputs, std::size_t outputs);
void try_attention(Trial& trial, const compute::AttentionShape& shape);
void try_rotary(Trial& trial, compute::AttentionShape shape);
void try_cache(Trial& trial, compute::AttentionShape shape);
void try_packed_matrix(Trial& trial, std::size_t rows, std::size_t inputs, std::size_t outputs);
void try_sample(Trial& trial, std::size_t rows, std::size_t classes);
/// Prompts of these lengths, a token of decoding, a further chunk of each prompt, and one more token.
void try_paged_attention(Trial& trial, const compute::Heads& heads, const std::vector<std::size_t>& prompts,
                         std::size_t window);

struct PackedTrial {
  compute::Heads heads;
  std::vector<std::size_t> lengths;
  std::size_t window = 0;
  std::size_t padding = 0;
  // Each is raised to what the lengths need.
  std::size_t most_sequences = 0;
  std::size_t most_length = 0;
  std::size_t most_rows = 0;
};

void try_packed_attention(Trial& trial, const PackedTrial& shape);
/// Equal lengths, uneven ones with grouped queries and padding, and a sliding window.
void try_packings(Trial& trial, const compute::AttentionShape& shape);

/// Compares every kernel with its twin in F32 and BF16: on empty, single-element, odd and round sizes,
/// at aligned and misaligned addresses, and with and without each optional argument.
void check_every_kernel(compute::Device& device);

}  // namespace troupe::testing
