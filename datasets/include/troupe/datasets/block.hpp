#pragma once

#include <troupe/runtime/array.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

namespace arrow {
class RecordBatch;
}

namespace troupe::datasets {

/// A piece of a dataset: one Arrow record batch, in a form that tasks can take and return. A large block
/// is read where it lies in the object store. Copies share it, and it never changes.
class Block {
 public:
  Block() = default;
  /// Copies the batch into memory that the block owns, so `batch` need not outlive it.
  explicit Block(const arrow::RecordBatch& batch);

  /// Shares this block's memory, and keeps it alive.
  [[nodiscard]] std::shared_ptr<arrow::RecordBatch> batch() const;

  /// In bytes.
  [[nodiscard]] std::size_t size() const { return stream_.size(); }

  MSGPACK_DEFINE(stream_)

 private:
  Array<std::byte> stream_;  ///< In Arrow's streaming format.
};

/// One row, whose `text` column holds a stretch of a file.
[[nodiscard]] Block text_block(std::string_view text);
/// Valid while the block lives. Throws InvalidArgument for a block of another kind.
[[nodiscard]] std::string_view text_of(const Block& block);

/// A row for each token, in a `token` column of the narrowest type that holds them all.
[[nodiscard]] Block token_block(std::span<const std::int32_t> tokens);

/// The `token` column of a block, which it keeps alive. Throws InvalidArgument for a block of another kind.
class TokenColumn {
 public:
  /// Shares the block's memory without copying it. Throws InvalidArgument unless the block's only column is
  /// `token`, of type uint8, uint16 or int32.
  explicit TokenColumn(const Block& block);

  [[nodiscard]] std::size_t size() const { return size_; }
  /// Fills `tokens` from row `first` on.
  void copy(std::size_t first, std::span<std::int32_t> tokens) const;

 private:
  std::shared_ptr<arrow::RecordBatch> batch_;
  std::size_t size_;
};

}  // namespace troupe::datasets
