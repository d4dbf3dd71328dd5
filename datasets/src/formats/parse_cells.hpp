#pragma once

#include "formats/cells.hpp"
#include "formats/paths.hpp"

namespace troupe::datasets {

/// Null if `parse` gives nothing for a cell that is not blank.
template <class Builder, class Parse>
Column parse_cells(Cells cells, const Parse& parse) {
  Builder builder;
  must(builder.Reserve(std::ssize(cells)));
  for (const std::string_view padded : cells) {
    const std::string_view cell = trimmed(padded);
    if (cell.empty()) {
      builder.UnsafeAppendNull();
      continue;
    }
    const auto value = parse(cell);
    if (!value) return nullptr;
    builder.UnsafeAppend(*value);
  }
  return must(builder.Finish());
}

}  // namespace troupe::datasets
