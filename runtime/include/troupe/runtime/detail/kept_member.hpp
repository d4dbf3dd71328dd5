#pragma once

// How the runtime saves and restores one member of a durable actor.

#include <troupe/runtime/detail/schema.hpp>

#include <string>

namespace troupe::detail {

/// Takes a member's changes. A member that is not a DurableMap is one entry, whose key is nil.
class EntryWriter {
 public:
  virtual void put(Encodable key, Encodable value) = 0;
  virtual void erase(Encodable key) = 0;
  virtual void clear() = 0;

 protected:
  ~EntryWriter() = default;
};

enum class Save : bool { Changes, Everything };
/// A call that goes on may still write through a reference that it has.
enum class Calls : bool { HaveEnded, GoOn };

struct KeptMember {
  std::string name;
  TypeRef type;
  bool has_keys = false;
  void (*save)(void* actor, EntryWriter& writer, Save what, Calls calls) = nullptr;
  /// Comes before the first `load`, if the store has this member.
  void (*begin_loading)(void* actor) = nullptr;
  void (*load)(void* actor, const View& key, const View& value) = nullptr;
};

/// DurableMap has its own.
template <class T>
struct Keeping {
  static constexpr bool has_keys = false;
  static void save(T& member, EntryWriter& writer, Save /*what*/, Calls /*calls*/) {
    writer.put({}, Encodable{&member});
  }
  static void begin_loading(T& /*member*/) {}
  static void load(T& member, const View& /*key*/, const View& value) { member = decode<T>(value); }
};

template <auto Member, class Class>
KeptMember kept_member(std::string_view name) {
  using T = std::remove_reference_t<decltype(std::declval<Class&>().*Member)>;
  return {std::string{name},
          type_ref<T>(),
          Keeping<T>::has_keys,
          [](void* actor, EntryWriter& writer, Save what, Calls calls) {
            Keeping<T>::save(static_cast<Class*>(actor)->*Member, writer, what, calls);
          },
          [](void* actor) { Keeping<T>::begin_loading(static_cast<Class*>(actor)->*Member); },
          [](void* actor, const View& key, const View& value) {
            Keeping<T>::load(static_cast<Class*>(actor)->*Member, key, value);
          }};
}

}  // namespace troupe::detail
