// Instrument: datasets/src/formats/parquet_depth.cpp

#include "formats/parquet_depth.hpp"
#include "protocol/wire.hpp"
#include "targets.hpp"

#include <arrow/buffer.h>
#include <arrow/io/memory.h>

namespace troupe::fuzz {

void footer(std::string_view input) {
  const std::string length = detail::wire::encode(static_cast<std::uint32_t>(input.size()));
  arrow::io::BufferReader file{arrow::Buffer::FromString("PAR1" + std::string{input} + length + "PAR1")};
  datasets::require_shallow_schema(file, "input.parquet");
}

}  // namespace troupe::fuzz
