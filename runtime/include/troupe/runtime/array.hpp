#pragma once

#include <troupe/runtime/detail/schema.hpp>

#include <cstddef>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

namespace troupe {

/// Read-only elements that cross processes without being parsed. When the value that holds an Array
/// is large enough for the object store, readers on that node see the store's own memory, aligned to
/// 64 bytes, and the object stays in memory while any copy of the Array lives. Copies share the elements.
template <class T>
  requires std::is_trivially_copyable_v<T>
class Array {
 public:
  using value_type = T;

  Array() = default;
  /// Takes ownership of the elements. Move the vector in to avoid a copy.
  Array(std::vector<T> elements) {  // A vector stands in for an Array argument.
    auto owner = std::make_shared<const std::vector<T>>(std::move(elements));
    elements_ = *owner;
    owner_ = std::move(owner);
  }
  /// Views memory that `owner` keeps alive. With no owner, the caller must outlast the Array.
  Array(std::span<const T> elements, std::shared_ptr<const void> owner)
      : elements_{elements}, owner_{std::move(owner)} {}

  /// The pointer is valid while any copy of this Array lives. For an Array with no owner, it is valid as long
  /// as the viewed memory is.
  [[nodiscard]] const T* data() const { return elements_.data(); }
  [[nodiscard]] std::size_t size() const { return elements_.size(); }
  [[nodiscard]] bool empty() const { return elements_.empty(); }
  [[nodiscard]] const T& operator[](std::size_t index) const { return elements_[index]; }
  [[nodiscard]] auto begin() const { return elements_.begin(); }
  [[nodiscard]] auto end() const { return elements_.end(); }
  /// Views the elements. The view is valid as long as `data()` is.
  [[nodiscard]] std::span<const T> span() const { return elements_; }

  static void describe_schema(detail::SchemaWriter& schema) { detail::describe_memory_layout<T>(schema); }
  template <class Packer>
  void msgpack_pack(Packer& /*packer*/) const {
    detail::ValueWriter::current().write_array(std::as_bytes(elements_), detail::element_tag<T>);
  }
  void msgpack_unpack(const msgpack::object& packed) {
    const auto bytes = detail::ValueReader::array(packed, detail::element_tag<T>);
    if (const auto& pin = detail::ValueReader::current().pin()) {
      *this = Array{{reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)}, pin};
    } else {
      *this = Array{detail::copy_elements<T>(bytes)};
    }
  }

 private:
  std::span<const T> elements_;
  std::shared_ptr<const void> owner_;
};

}  // namespace troupe
