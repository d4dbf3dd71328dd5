#pragma once

// The encoding of Troupe's own messages: a struct's fields in order, little-endian, with no names.
// Both ends have checked that they speak the same protocol version, so nothing needs describing.

#include <troupe/runtime/error.hpp>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace troupe::detail::wire {

static_assert(std::endian::native == std::endian::little);

struct AnyField {
  template <class T>
  operator T&&() const&&;
};

template <class T, class... Fields>
constexpr std::size_t field_count() {
  if constexpr (requires { T{Fields{}..., AnyField{}}; }) {
    return field_count<T, Fields..., AnyField>();
  } else {
    return sizeof...(Fields);
  }
}

/// Passes all the fields of a plain struct to `visit`. A tuple of them would be several times slower to
/// compile.
template <class T, class Visit>
void visit_fields([[maybe_unused]] T& value,
                  [[maybe_unused]] Visit visit) {  // NOLINT(*-cognitive-complexity)
  constexpr std::size_t count = field_count<std::remove_const_t<T>>();
  static_assert(count <= 15, "group some of this message's fields into a struct");
  // clang-format off
  if constexpr (count == 1) { auto& [a] = value; visit(a); }
  else if constexpr (count == 2) { auto& [a, b] = value; visit(a, b); }
  else if constexpr (count == 3) { auto& [a, b, c] = value; visit(a, b, c); }
  else if constexpr (count == 4) { auto& [a, b, c, d] = value; visit(a, b, c, d); }
  else if constexpr (count == 5) { auto& [a, b, c, d, e] = value; visit(a, b, c, d, e); }
  else if constexpr (count == 6) { auto& [a, b, c, d, e, f] = value; visit(a, b, c, d, e, f); }
  else if constexpr (count == 7) { auto& [a, b, c, d, e, f, g] = value; visit(a, b, c, d, e, f, g); }
  else if constexpr (count == 8) { auto& [a, b, c, d, e, f, g, h] = value; visit(a, b, c, d, e, f, g, h); }
  else if constexpr (count == 9) { auto& [a, b, c, d, e, f, g, h, i] = value; visit(a, b, c, d, e, f, g, h, i); }
  else if constexpr (count == 10) { auto& [a, b, c, d, e, f, g, h, i, j] = value; visit(a, b, c, d, e, f, g, h, i, j); }
  else if constexpr (count == 11) { auto& [a, b, c, d, e, f, g, h, i, j, k] = value; visit(a, b, c, d, e, f, g, h, i, j, k); }
  else if constexpr (count == 12) { auto& [a, b, c, d, e, f, g, h, i, j, k, l] = value; visit(a, b, c, d, e, f, g, h, i, j, k, l); }
  else if constexpr (count == 13) { auto& [a, b, c, d, e, f, g, h, i, j, k, l, m] = value; visit(a, b, c, d, e, f, g, h, i, j, k, l, m); }
  else if constexpr (count == 14) { auto& [a, b, c, d, e, f, g, h, i, j, k, l, m, n] = value; visit(a, b, c, d, e, f, g, h, i, j, k, l, m, n); }
  else if constexpr (count == 15) { auto& [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o] = value; visit(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o); }
  // clang-format on
}

template <class T, template <class...> class Template>
inline constexpr bool is_a = false;
template <template <class...> class Template, class... Ts>
inline constexpr bool is_a<Template<Ts...>, Template> = true;

template <class T>
concept Text = std::is_same_v<T, std::string> || std::is_same_v<T, std::string_view>;

/// Numbers, enumerators and times.
template <class T>
concept Scalar = std::is_trivially_copyable_v<T> && !std::is_aggregate_v<T>;

/// An output buffer that is reused between messages. It exists because std::string's `append` is not inlined.
class Output {
 public:
  [[gnu::always_inline]] void append(const char* bytes, std::size_t count) {
    if (count > room_.size() - size_) [[unlikely]]
      grow(count);
    std::memcpy(room_.data() + size_, bytes, count);
    size_ += count;
  }
  void clear() { size_ = 0; }
  [[nodiscard]] std::string_view bytes() const { return {room_.data(), size_}; }

 private:
  [[gnu::noinline]] void grow(std::size_t count) { room_.resize(2 * (size_ + count)); }

  std::string room_;
  std::size_t size_ = 0;
};

template <class T>
void put(Output& out, const T& value) {
  if constexpr (Text<T>) {
    put(out, static_cast<std::uint32_t>(value.size()));
    if (!value.empty()) out.append(value.data(), value.size());
  } else if constexpr (is_a<T, std::optional>) {
    put(out, value.has_value());
    if (value) put(out, *value);
  } else if constexpr (is_a<T, std::vector> || is_a<T, std::map>) {
    put(out, static_cast<std::uint32_t>(value.size()));
    for (const auto& element : value) put(out, element);
  } else if constexpr (is_a<T, std::pair>) {
    put(out, value.first);
    put(out, value.second);
  } else if constexpr (Scalar<T>) {
    out.append(reinterpret_cast<const char*>(&value), sizeof value);
  } else {
    visit_fields(value, [&](const auto&... fields) { (put(out, fields), ...); });
  }
}

[[noreturn, gnu::noinline]] inline void throw_malformed(const char* how) {
  throw InvalidData{std::string{"a message "} + how};
}

[[gnu::always_inline]] inline std::string_view take(std::string_view& in, std::size_t count) {
  if (count > in.size()) throw_malformed("is shorter than its fields");
  const std::string_view taken{in.begin(), in.begin() + count};
  in.remove_prefix(count);
  return taken;
}

template <class T>
void get(std::string_view& in, T& value);

/// Every element takes at least a byte, which bounds what a false count can allocate.
inline std::uint32_t get_count(std::string_view& in) {
  std::uint32_t count = 0;
  get(in, count);
  if (count > in.size()) throw_malformed("counts more elements than it holds");
  return count;
}

/// A string_view field points into `in`.
template <class T>
void get(std::string_view& in, T& value) {
  if constexpr (Text<T>) {
    if (const std::uint32_t size = get_count(in); size != 0) value = T{take(in, size)};
  } else if constexpr (std::is_same_v<T, bool>) {
    value = take(in, 1).front() != 0;
  } else if constexpr (is_a<T, std::optional>) {
    if (take(in, 1).front() != 0) get(in, value.emplace());
  } else if constexpr (is_a<T, std::vector>) {
    const std::uint32_t count = get_count(in);
    value.reserve(std::min<std::uint32_t>(count, 64));
    while (value.size() < count) get(in, value.emplace_back());
  } else if constexpr (is_a<T, std::map>) {
    for (std::uint32_t left = get_count(in); left > 0; --left) {
      typename T::key_type key;
      get(in, key);
      get(in, value[key]);
    }
  } else if constexpr (Scalar<T>) {
    std::memcpy(static_cast<void*>(&value), take(in, sizeof value).data(), sizeof value);
  } else {
    visit_fields(value, [&](auto&... fields) { (get(in, fields), ...); });
  }
}

template <class T>
std::string encode(const T& value) {
  Output out;
  put(out, value);
  return std::string{out.bytes()};
}

/// Throws InvalidData if `in` is not exactly one T.
template <class T>
T decode(std::string_view in) {
  T value{};
  get(in, value);
  if (!in.empty()) throw_malformed("is longer than its fields");
  return value;
}

}  // namespace troupe::detail::wire
