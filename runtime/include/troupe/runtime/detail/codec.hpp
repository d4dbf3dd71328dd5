#pragma once

// Values as msgpack. Nothing in troupe::detail is for users to call.

#include <troupe/runtime/detail/adaptors.hpp>
#include <troupe/runtime/error.hpp>
#include <troupe/runtime/ids.hpp>

#include <msgpack.hpp>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <typeinfo>
#include <vector>

MSGPACK_ADD_ENUM(troupe::NodeId)

namespace troupe::detail {

class Object;
using ObjectRef = std::shared_ptr<Object>;

/// The msgpack stream that values are packed into. It counts what does not fit, so that a first pass
/// finds the size of a large value and a second writes it straight into the object store.
class ValueWriter {
 public:
  explicit ValueWriter(std::span<char> room);
  ValueWriter(const ValueWriter&) = delete;
  ValueWriter& operator=(const ValueWriter&) = delete;
  ~ValueWriter();

  /// The writer that is packing on this thread. Throws InvalidArgument if there is none.
  static ValueWriter& current();

  void write(const char* bytes, std::size_t count) {
    if (count != 0 && size_ + count <= room_.size()) std::memcpy(room_.data() + size_, bytes, count);
    size_ += count;
  }
  /// Writes the elements as they lie in memory, aligned so that readers can use them in place.
  void write_array(std::span<const std::byte> elements, std::uint8_t element_tag);
  /// The same, but leaves the elements for the caller to write. Their room is empty if they do not fit.
  std::span<char> reserve_array(std::size_t bytes, std::uint8_t element_tag);
  /// Writes a future or handle, or nil for an empty one.
  void write_reference(const ObjectRef& object);

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::vector<ObjectRef> take_references() { return std::move(references_); }

 private:
  std::span<char> room_;
  std::size_t size_ = 0;
  std::vector<ObjectRef> references_;
  ValueWriter* outer_;
};

struct ReadAgain;

/// An encoded value, ready to read.
struct View {
  std::string_view bytes;
  std::shared_ptr<const void> pin;  ///< Keeps `bytes` mapped. Empty for a small value.
  std::vector<ObjectRef> references;
  std::shared_ptr<const ReadAgain> read_again;  ///< For a value with device arrays.
};

/// Has a value made again because one of its device arrays is lost, or else throws ObjectLost.
View read_again(const View& view, const ObjectLost& loss);

/// Parses a view, and serves the futures and arrays in it while they are converted.
class ValueReader {
 public:
  /// Throws LimitExceeded if the value is nested too deeply.
  explicit ValueReader(const View& view);
  ValueReader(const ValueReader&) = delete;
  ValueReader& operator=(const ValueReader&) = delete;
  ~ValueReader();

  /// The reader that is converting on this thread. Throws InvalidArgument if there is none.
  static ValueReader& current();

  /// Lets other fibers of this thread read values while the present one waits.
  class Paused {
   public:
    Paused();
    Paused(const Paused&) = delete;
    Paused& operator=(const Paused&) = delete;
    ~Paused();

   private:
    ValueReader* reader_;
  };

  [[nodiscard]] const msgpack::object& root() const { return root_; }
  [[nodiscard]] const std::shared_ptr<const void>& pin() const { return view_.pin; }
  [[nodiscard]] ObjectRef reference(const msgpack::object& packed) const;
  [[nodiscard]] static std::span<const std::byte> array(const msgpack::object& packed,
                                                        std::uint8_t element_tag);

 private:
  const View& view_;
  std::unique_ptr<msgpack::zone> zone_;  ///< Not needed for a lone number.
  msgpack::object root_;
  ValueReader* outer_ = nullptr;
};

template <class T>
inline constexpr std::uint8_t element_tag = static_cast<std::uint8_t>(
    (sizeof(T) % 64) + (std::is_floating_point_v<T> ? 64 : 0) + (std::is_signed_v<T> ? 128 : 0));

template <class T>
std::vector<T> copy_elements(std::span<const std::byte> bytes) {
  std::vector<T> elements(bytes.size() / sizeof(T));
  if (!elements.empty()) std::memcpy(elements.data(), bytes.data(), elements.size() * sizeof(T));
  return elements;
}

/// A vector of numbers that is a whole argument or result is copied in one piece.
template <class T>
inline constexpr bool is_number_vector = false;
template <class T>
inline constexpr bool is_number_vector<std::vector<T>> = std::is_arithmetic_v<T> && !std::is_same_v<T, bool>;

template <class T>
void pack_erased(ValueWriter& writer, const void* erased) {
  const T& value = *static_cast<const T*>(erased);
  if constexpr (is_number_vector<T>) {
    writer.write_array(std::as_bytes(std::span{value}), element_tag<typename T::value_type>);
  } else if constexpr (check_sendable<T>()) {
    refuse_slicing<T>(value);
    msgpack::pack(writer, value);
  }
}

/// A borrowed value and the way to pack it. By default, nil.
class Encodable {
 public:
  Encodable() = default;
  template <class T>
  explicit Encodable(const T* value) : value_{value}, pack_{&pack_erased<T>} {}

  void write_to(ValueWriter& writer) const { pack_(writer, value_); }

 private:
  static void pack_nil(ValueWriter& writer, const void* erased);

  const void* value_ = nullptr;
  void (*pack_)(ValueWriter&, const void*) = &pack_nil;
};

[[noreturn]] void throw_not_a(const std::type_info& wanted);

template <class T>
T decode(const View& view) {
  if constexpr (std::is_void_v<T>) {
    return;
  } else if constexpr (!check_sendable<T>()) {
    throw_not_a(typeid(T));
  } else {
    try {
      const ValueReader reader{view};
      if constexpr (is_number_vector<T>) {
        using Element = typename T::value_type;
        return copy_elements<Element>(ValueReader::array(reader.root(), element_tag<Element>));
      } else {
        return reader.root().as<T>();
      }
    } catch (const msgpack::type_error&) {
      throw_not_a(typeid(T));
    } catch (const ObjectLost& loss) {
      if (!view.read_again) throw;
      return decode<T>(read_again(view, loss));
    }
  }
}

// The library has the code for the commonest types, so that programs need not compile it.
#define TROUPE_FOR_COMMON_TYPES(DO) \
  DO(bool) DO(int) DO(unsigned) DO(long) DO(unsigned long) DO(float) DO(double) DO(std::string)
#define TROUPE_DECLARE_CODEC(T)                                   \
  extern template void pack_erased<T>(ValueWriter&, const void*); \
  extern template T decode<T>(const View&);
TROUPE_FOR_COMMON_TYPES(TROUPE_DECLARE_CODEC)
#undef TROUPE_DECLARE_CODEC

}  // namespace troupe::detail
