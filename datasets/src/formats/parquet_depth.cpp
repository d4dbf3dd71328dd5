#include "formats/parquet_depth.hpp"

#include <troupe/runtime/error.hpp>

#include "columns.hpp"

#include <arrow/buffer.h>

#include <algorithm>
#include <cstring>
#include <vector>

namespace troupe::datasets {
namespace {

constexpr std::size_t deepest_parquet_schema = 256;  // Arrow's work grows much faster than the depth.

/// Steps through Thrift's compact encoding. Past the end, or after anything malformed, it reads only stops.
class ThriftCursor {
 public:
  // clang-format off
  enum class Kind : std::uint8_t { Stop, True, False, I8, I16, I32, I64, Double, Binary, List, Set, Map, Struct };
  // clang-format on
  struct Field {
    std::int64_t id = 0;
    Kind kind = Kind::Stop;
  };

  explicit ThriftCursor(std::string_view bytes) : rest_{bytes} {}

  [[nodiscard]] bool at_end() const { return rest_.empty(); }

  /// Moves `field` on to the next of its struct, if there is one.
  bool next(Field& field) {
    const unsigned head = byte();
    field.kind = static_cast<Kind>(head & 0xFU);
    if (field.kind == Kind::Stop) return false;
    field.id = static_cast<std::int16_t>(head >> 4U == 0 ? integer() : field.id + (head >> 4U));
    return true;
  }

  std::int64_t integer() {
    const std::uint64_t zigzag = varint();
    return static_cast<std::int64_t>((zigzag >> 1U) ^ (0 - (zigzag & 1U)));
  }

  /// The number of elements that follow, and their kind.
  std::pair<std::uint64_t, Kind> list() {
    const unsigned head = byte();
    return {head >> 4U == 0xFU ? varint() : head >> 4U, static_cast<Kind>(head & 0xFU)};
  }

  void skip(Kind kind, int levels_left = 64) {
    if (levels_left == 0 || kind == Kind::Stop || kind == Kind::Map || kind > Kind::Struct) {
      rest_ = {};  // Parquet has no maps in its footer.
    } else if (kind == Kind::Struct) {
      for (Field field; next(field);) skip(field.kind, levels_left - 1);
    } else if (kind >= Kind::List) {
      // In a list, a truth value takes a byte of its own.
      for (auto [left, element] = list(); left > 0 && !at_end(); --left)
        skip(element == Kind::True || element == Kind::False ? Kind::I8 : element, levels_left - 1);
    } else if (kind == Kind::Binary) {
      drop(varint());
    } else if (kind == Kind::Double || kind == Kind::I8) {
      drop(kind == Kind::Double ? sizeof(double) : 1);
    } else if (kind >= Kind::I16) {
      varint();
    }
  }

 private:
  void drop(std::uint64_t count) { rest_.remove_prefix(std::min<std::uint64_t>(count, rest_.size())); }

  unsigned byte() {
    const unsigned value = at_end() ? 0 : static_cast<unsigned char>(rest_.front());
    drop(1);
    return value;
  }

  std::uint64_t varint() {
    std::uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
      const unsigned part = byte();
      value |= std::uint64_t{part & 0x7FU} << shift;
      if (part < 0x80) break;
    }
    return value;
  }

  std::string_view rest_;
};

std::int64_t children_of_element(ThriftCursor& cursor) {
  constexpr int num_children = 5;
  std::int64_t children = 0;
  for (ThriftCursor::Field field; cursor.next(field);) {
    if (field.id == num_children && field.kind == ThriftCursor::Kind::I32) {
      children = cursor.integer();
    } else {
      cursor.skip(field.kind);
    }
  }
  return children;
}

/// A schema is a list of its elements, depth first, each with the number of its children.
bool has_deep_schema(std::string_view footer) {
  constexpr int schema = 2;
  ThriftCursor cursor{footer};
  ThriftCursor::Field field;
  while (cursor.next(field) && field.id != schema) cursor.skip(field.kind);
  if (field.kind != ThriftCursor::Kind::List) return false;
  std::vector<std::int64_t> children_to_come;
  for (std::uint64_t left = cursor.list().first; left > 0 && !cursor.at_end(); --left) {
    while (!children_to_come.empty() && children_to_come.back() == 0) children_to_come.pop_back();
    if (!children_to_come.empty()) --children_to_come.back();
    if (const std::int64_t children = children_of_element(cursor); children > 0)
      children_to_come.push_back(children);
    if (children_to_come.size() > deepest_parquet_schema + 1) return true;  // The root is no level.
  }
  return false;
}

}  // namespace

void require_shallow_schema(arrow::io::RandomAccessFile& file, const std::string& path) {
  constexpr std::int64_t tail_bytes = 8;  // The footer's length, and "PAR1".
  const std::int64_t footer_end = must(file.GetSize(), path) - tail_bytes;
  if (footer_end <= 0) return;
  const auto tail = must(file.ReadAt(footer_end, tail_bytes), path);
  if (tail->size() != tail_bytes || !std::string_view{*tail}.ends_with("PAR1")) return;
  std::uint32_t length = 0;
  std::memcpy(&length, tail->data(), sizeof length);
  if (length > footer_end) return;
  if (has_deep_schema(std::string_view{*must(file.ReadAt(footer_end - length, length), path)})) {
    throw LimitExceeded{path + " is nested past the limit of " + std::to_string(deepest_parquet_schema) +
                        " levels"};
  }
}

}  // namespace troupe::datasets
