#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

/// Proportions that share work among devices, such as 3,1. Entry i is for device i, and 0 turns it off.
namespace troupe::train {

inline constexpr std::size_t most_split_entries = 128;

/// Reads numbers separated by `,` or `/`. Throws InvalidArgument, naming `option` and the entry, for one
/// that is empty, not a number, negative or not finite, and for more than `most_split_entries`.
[[nodiscard]] std::vector<double> parse_tensor_split(std::string_view text, std::string_view option);

/// Throws as `parse_tensor_split` does.
void check_tensor_split(std::span<const double> proportions, std::string_view option);

/// Throws InvalidArgument, naming the first entry for which there is no GPU.
void require_gpu_for_each(std::span<const double> proportions, std::size_t gpus, std::string_view option);

/// Divides `total` things into one count for each entry, by largest remainder; a tie goes to the earlier.
/// The counts add up to `total`, and an entry of 0 gets none. Some entry must be above 0.
[[nodiscard]] std::vector<std::size_t> divide_by(std::span<const double> proportions, std::size_t total);

}  // namespace troupe::train
