#pragma once

#include <troupe/runtime/detail/kept_member.hpp>
#include <troupe/runtime/error.hpp>

#include <cstddef>
#include <map>
#include <type_traits>
#include <utility>
#include <vector>

namespace troupe {

/// An ordered map for a large state. When a durable actor keeps it, a call stores only the entries that it
/// has changed. The whole map is in the actor's memory, so reading costs no more than with std::map.
template <class Key, class Value>
class DurableMap {
 public:
  static_assert(!std::is_floating_point_v<Key>,
                "troupe: 0.0 and -0.0 are one key, but would be stored as two");

  DurableMap() = default;
  DurableMap(const DurableMap& other) : entries_{other.entries_} {}
  DurableMap(DurableMap&& other) noexcept { *this = std::move(other); }
  DurableMap& operator=(const DurableMap& other) { return *this = DurableMap{other}; }
  DurableMap& operator=(DurableMap&& other) noexcept {
    entries_ = std::exchange(other.entries_, {});
    replaced_ = true;
    other.replaced_ = true;
    return *this;
  }
  ~DurableMap() = default;

  /// The key's value, made first if there is none. The entry counts as changed, so do not keep the
  /// reference past this call.
  Value& operator[](const Key& key) {
    const auto entry = entries_.try_emplace(key).first;
    note_change(entry->first);
    return entry->second;
  }
  /// Returns whether the key was there.
  bool erase(const Key& key) {
    const auto entry = entries_.find(key);
    if (entry == entries_.end()) return false;
    note_change(entry->first);
    entries_.erase(entry);
    return true;
  }
  /// Removes every entry. The next commit deletes the stored map as a whole, and writes the entries added
  /// since.
  void clear() { *this = DurableMap{}; }

  /// Null if the key is missing.
  [[nodiscard]] const Value* find(const Key& key) const {
    const auto entry = entries_.find(key);
    return entry == entries_.end() ? nullptr : &entry->second;
  }
  /// Returns the key's value. Throws NotFound if the key is missing.
  [[nodiscard]] const Value& at(const Key& key) const {
    if (const Value* value = find(key)) return *value;
    throw NotFound{"the DurableMap has no such key"};
  }
  [[nodiscard]] bool contains(const Key& key) const { return entries_.contains(key); }
  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  [[nodiscard]] bool empty() const { return entries_.empty(); }
  [[nodiscard]] auto begin() const { return entries_.begin(); }
  [[nodiscard]] auto end() const { return entries_.end(); }
  [[nodiscard]] auto lower_bound(const Key& key) const { return entries_.lower_bound(key); }

  template <class Packer>
  void msgpack_pack(Packer& packer) const {
    packer.pack(entries_);
  }
  void msgpack_unpack(const msgpack::object& packed) {
    packed.convert(entries_);
    replaced_ = true;
  }
  static void describe_schema(detail::SchemaWriter& schema) {
    detail::describe_parts<Key, Value>(schema, detail::TypeKind::Container);
  }

 private:
  friend struct detail::Keeping<DurableMap>;

  void note_change(const Key& key) {
    if (replaced_) return;
    changed_.push_back(key);
    // Between snapshots, one key may change without end.
    if (changed_.size() > (2 * entries_.size()) + 1024) {
      replaced_ = true;
      changed_.clear();
    }
  }

  std::map<Key, Value> entries_;
  std::vector<Key> changed_;
  bool replaced_ = true;  ///< All of it is to be saved. It stays so in a map that nobody keeps.
};

namespace detail {

template <class Key, class Value>
struct Keeping<DurableMap<Key, Value>> {
  using Map = DurableMap<Key, Value>;
  static constexpr bool has_keys = true;

  static void save(Map& map, EntryWriter& writer, Save what, Calls calls) {
    if (map.replaced_ || what == Save::Everything) {
      writer.clear();
      for (const auto& [key, value] : map.entries_) writer.put(Encodable{&key}, Encodable{&value});
    } else {
      for (const Key& key : map.changed_) {
        const Value* value = map.find(key);
        value != nullptr ? writer.put(Encodable{&key}, Encodable{value}) : writer.erase(Encodable{&key});
      }
    }
    if (calls == Calls::HaveEnded || map.replaced_) map.changed_.clear();
    if (std::exchange(map.replaced_, false) && calls == Calls::GoOn) {
      for (const auto& [key, value] : map.entries_) map.changed_.push_back(key);
    }
  }

  static void begin_loading(Map& map) {
    map.entries_.clear();
    map.changed_.clear();
    map.replaced_ = false;
  }

  static void load(Map& map, const View& key, const View& value) {
    map.entries_.emplace_hint(map.entries_.end(), decode<Key>(key), decode<Value>(value));
  }
};

}  // namespace detail
}  // namespace troupe
