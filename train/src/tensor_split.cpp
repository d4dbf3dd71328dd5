#include <troupe/runtime/error.hpp>
#include <troupe/train/tensor_split.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>

namespace troupe::train {
namespace {

[[noreturn]] void refuse_entry(std::string_view option, std::size_t index, std::string_view shown) {
  throw InvalidArgument{fmt::format(
      "entry {} of {} is {}; each must be a finite number, at least 0, as in 3,1", index + 1, option, shown)};
}

void require_few_entries(std::size_t count, std::string_view option) {
  if (count <= most_split_entries) return;
  throw InvalidArgument{fmt::format("{} has more than {} entries", option, most_split_entries)};
}

bool is_proportion(double value) { return std::isfinite(value) && value >= 0; }

}  // namespace

std::vector<double> parse_tensor_split(std::string_view text, std::string_view option) {
  std::vector<double> proportions;
  for (std::size_t begin = 0; begin <= text.size();) {
    const std::size_t end = std::min(text.find_first_of(",/", begin), text.size());
    std::string_view entry = text.substr(begin, end - begin);
    entry.remove_prefix(std::min(entry.find_first_not_of(" \t"), entry.size()));
    entry = entry.substr(0, entry.find_last_not_of(" \t") + 1);
    if (entry.empty()) refuse_entry(option, proportions.size(), "empty");
    double value = 0;
    const auto [rest, error] = std::from_chars(entry.begin(), entry.end(), value);
    if (error != std::errc{} || rest != entry.end() || !is_proportion(value)) {
      refuse_entry(option, proportions.size(), fmt::format("\"{}\"", entry.substr(0, 40)));
    }
    proportions.push_back(value);
    require_few_entries(proportions.size(), option);
    begin = end + 1;
  }
  return proportions;
}

void check_tensor_split(std::span<const double> proportions, std::string_view option) {
  require_few_entries(proportions.size(), option);
  for (std::size_t index = 0; index < proportions.size(); ++index) {
    if (!is_proportion(proportions[index]))
      refuse_entry(option, index, fmt::format("{}", proportions[index]));
  }
}

void require_gpu_for_each(std::span<const double> proportions, std::size_t gpus, std::string_view option) {
  if (proportions.size() <= gpus) return;
  throw InvalidArgument{fmt::format("entry {} of {} ({}) has no GPU: there {} only {}", gpus + 1, option,
                                    proportions[gpus], gpus == 1 ? "is" : "are", gpus)};
}

std::vector<std::size_t> divide_by(std::span<const double> proportions, std::size_t total) {
  long double sum = 0;  // Wide enough for the largest doubles to add up.
  for (const double proportion : proportions) sum += proportion;
  if (!(sum > 0)) throw InvalidArgument{"a split needs an entry above 0"};

  std::vector<std::size_t> counts(proportions.size());
  std::vector<long double> owed(proportions.size());
  std::size_t left = total;
  for (std::size_t index = 0; index < counts.size(); ++index) {
    const long double exact = proportions[index] / sum * static_cast<long double>(total);
    counts[index] = std::min(static_cast<std::size_t>(exact), left);
    owed[index] = proportions[index] > 0 ? exact - static_cast<long double>(counts[index]) : -HUGE_VALL;
    left -= counts[index];
  }
  for (; left > 0; --left) {
    const auto most = std::ranges::max_element(owed);
    ++counts[static_cast<std::size_t>(most - owed.begin())];
    *most -= 1;
  }
  return counts;
}

}  // namespace troupe::train
