#pragma once

#include <troupe/datasets/batch.hpp>
#include <troupe/datasets/block.hpp>

namespace troupe::datasets::detail {

/// Travels as a Block does. But it is serialized straight into the object store, which saves a copy of every
/// row.
class OutgoingBlock {
 public:
  OutgoingBlock() = default;
  explicit OutgoingBlock(Batch batch);

  [[nodiscard]] Batch batch() const { return unsent_ ? unsent_ : arrived_.batch(); }
  /// In bytes.
  [[nodiscard]] std::size_t size() const { return unsent_ ? unsent_size_ : arrived_.size(); }

  static void describe_schema(troupe::detail::SchemaWriter& schema) {
    Array<std::byte>::describe_schema(schema);
  }
  template <class Packer>
  void msgpack_pack(Packer& packer) const {
    if (unsent_) {
      packer.pack_array(1);
      write_unsent();
    } else {
      packer.pack(arrived_);
    }
  }
  void msgpack_unpack(const msgpack::object& packed) { packed.convert(arrived_); }

 private:
  void write_unsent() const;

  Batch unsent_;
  std::size_t unsent_size_ = 0;
  Block arrived_;
};

}  // namespace troupe::datasets::detail
