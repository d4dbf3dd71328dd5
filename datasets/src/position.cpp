#include <troupe/datasets/position.hpp>
#include <troupe/runtime/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <sstream>

namespace troupe::datasets {
namespace {

constexpr int position_version = 1;

}  // namespace

std::uint64_t Position::rows() const {
  std::uint64_t count = 0;
  for (const auto& [first, end] : ranges_) count += end - first;
  return count;
}

void Position::add(std::uint64_t first, std::uint64_t end) {
  if (first >= end) return;
  auto range = ranges_.upper_bound(first);
  if (range != ranges_.begin() && std::prev(range)->second >= first) {
    --range;
  } else {
    range = ranges_.emplace_hint(range, first, end);
  }
  range->second = std::max(range->second, end);
  for (auto next = std::next(range); next != ranges_.end() && next->first <= range->second;
       next = ranges_.erase(next)) {
    range->second = std::max(range->second, next->second);
  }
}

void Position::merge(const Position& other) {
  if (other.epoch_ != epoch_) {
    throw InvalidArgument{
        fmt::format("positions in epochs {} and {} cannot be merged", epoch_, other.epoch_)};
  }
  for (const auto& [first, end] : other.ranges_) add(first, end);
}

std::string Position::to_string() const {
  std::string text =
      fmt::format("troupe-position {} epoch {} ranges {}", position_version, epoch_, ranges_.size());
  for (const auto& [first, end] : ranges_) text += fmt::format(" {} {}", first, end);
  return text + " end";
}

Position Position::parse(const std::string& text) {
  std::istringstream words{text};
  std::string word;
  int version = 0;
  if (words >> word >> version && word == "troupe-position" && version > position_version) {
    throw InvalidData{fmt::format("this position has version {}, and this Troupe reads up to {}", version,
                                  position_version)};
  }
  Position position;
  words >> word >> position.epoch_ >> word >> word;
  for (std::uint64_t first = 0, end = 0; words >> first >> end;) position.add(first, end);
  if (position.to_string() != text.substr(0, text.find_last_not_of(" \r\n") + 1)) {
    throw InvalidData{"this is no dataset position, or it is cut short: " + text.substr(0, 60)};
  }
  return position;
}

}  // namespace troupe::datasets
