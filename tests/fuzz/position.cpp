// Instrument: datasets/src/position.cpp

#include <troupe/datasets/position.hpp>

#include "targets.hpp"

#include <optional>

namespace troupe::fuzz {

void position(std::string_view input) {
  const auto read = datasets::Position::parse(std::string{input});
  std::optional<std::uint64_t> last_end;
  for (const auto& [first, end] : read.ranges()) {
    insist(first < end && last_end < first, "ranges are in order, with gaps between them");
    last_end = end;
  }
  insist(datasets::Position::parse(read.to_string()) == read, "a position survives being written again");
}

}  // namespace troupe::fuzz
