#include "durable/kept_state.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "hosting/schema.hpp"

namespace troupe::detail {
namespace {

/// An entry is read back in one message.
constexpr std::size_t largest_entry = std::size_t{64} << 20U;

}  // namespace

class KeptState::Writer final : public EntryWriter {
 public:
  Writer(MemberState& member, Calls calls) : member_{member}, calls_{calls} {}

  void put(Encodable key, Encodable value) override {
    std::string encoded = encode(value);
    if (!member_.code->has_keys) {
      if (member_.is_stored && encoded == member_.stored_value) return;
      member_.stored_value = encoded;
    }
    change(encode(key), std::move(encoded));
  }
  void erase(Encodable key) override { change(encode(key), std::nullopt); }
  void clear() override {
    changes = {.cleared = true};
    member_.saved_in_call.clear();
  }

  MemberChanges changes;

 private:
  void change(std::string key, std::optional<std::string> value) {
    if (member_.code->has_keys && calls_ == Calls::GoOn) {
      const auto [saved, is_new] = member_.saved_in_call.try_emplace(key);
      if (!is_new && saved->second == value) return;
      saved->second = value;
    }
    changes.entries.insert_or_assign(std::move(key), std::move(value));
  }

  [[nodiscard]] std::string encode(Encodable value) const {
    Payload encoded = Payload::of(value);
    if (!encoded.references.empty())
      throw InvalidArgument{"'" + member_.code->name + "' holds a future, a handle or a device array"};
    if (encoded.bytes.size() > largest_entry) {
      throw LimitExceeded{
          fmt::format("'{}' has a value of {} bytes, and the limit is 64 MiB. Split it in a DurableMap",
                      member_.code->name, encoded.bytes.size())};
    }
    return std::move(encoded.bytes);
  }

  MemberState& member_;
  Calls calls_;
};

KeptState::KeptState(Core& core, const ActorTraits& traits, OpenState identity)
    : core_{core}, traits_{traits}, identity_{std::move(identity)} {
  for (const KeptMember& kept : traits.kept) members_.push_back({&kept, schema_of(kept.type)});
}

void KeptState::restore(void* actor) {
  const std::map<std::string, std::string> stored = ask(core_, state_address, identity_);
  check_names(stored);
  for (MemberState& member : members_) {
    if (const auto found = stored.find(member.code->name); found != stored.end())
      load(member, found->second, actor);
  }
}

void KeptState::check_names(const std::map<std::string, std::string>& stored) {
  const auto is_new = [&](const KeptMember& kept) { return !stored.contains(kept.name); };
  const auto added = std::ranges::find_if(traits_.kept, is_new);
  for (const auto& [name, schema] : stored) {
    if (std::ranges::count(traits_.kept, name, &KeptMember::name) > 0) continue;
    if (std::ranges::count(traits_.discarded, name) > 0) {
      to_discard_.push_back(name);
    } else if (added != traits_.kept.end()) {
      throw TypeMismatch{fmt::format(
          R"({0} has '{1}', and this build keeps '{2}' instead. If that is its new name, write keep<...>("{1}"); if not, add discard("{1}"))",
          title(), name, added->name)};
    } else {
      send_warning(
          core_,
          fmt::format(
              R"({0} has '{1}', which this build does not keep. It stays as it is; discard("{1}") deletes it)",
              title(), name));
    }
  }
}

void KeptState::load(MemberState& member, const std::string& stored_schema, void* actor) {
  const KeptMember& code = *member.code;
  const SchemaComparison comparison =
      compare_schemas(stored_schema, member.schema, {"the state", "this build"});
  if (comparison.conflict)
    throw TypeMismatch{
        fmt::format("{} and this build differ in '{}': {}", title(), code.name, *comparison.conflict)};
  if (comparison.unchecked) {
    send_warning(
        core_, fmt::format("{} holds {}, whose fields Troupe cannot see. If they have changed, it is misread",
                           title(), *comparison.unchecked));
  }
  if (comparison.only_in_first) {
    send_warning(core_, fmt::format("{} has the field {}, which this build lacks. Its values are dropped",
                                    title(), *comparison.only_in_first));
  }
  code.begin_loading(actor);
  ReadEntries next{.actor = identity_.actor, .member = code.name};
  for (StateEntries entries; !(entries = ask(core_, state_address, next)).empty();) {
    for (const auto& [key, value] : entries) code.load(actor, {.bytes = key}, {.bytes = value.value()});
    next.after = entries.rbegin()->first;
  }
  if (!code.has_keys) {  // The same value may encode otherwise now, as a hash table's order does.
    Writer writer{member, Calls::HaveEnded};
    code.save(actor, writer, Save::Changes, Calls::HaveEnded);
  }
  // After a change of type all is written again, so that the one stored schema is true of every entry.
  member.is_stored = stored_schema == member.schema;
}

ChangedMembers KeptState::take_changes(void* actor, Calls calls) {
  ChangedMembers changed;
  for (MemberState& member : members_) {
    Writer writer{member, calls};
    member.code->save(actor, writer, member.is_stored ? Save::Changes : Save::Everything, calls);
    if (calls == Calls::HaveEnded) member.saved_in_call.clear();
    MemberChanges& changes = writer.changes;
    if (!std::exchange(member.is_stored, true)) changes.schema = member.schema;
    if (changes.schema || changes.cleared || !changes.entries.empty())
      changed[member.code->name] = std::move(changes);
  }
  if (!std::exchange(has_saved_, true)) {
    for (const std::string& name : to_discard_) changed[name].discarded = true;
  }
  return changed;
}

void KeptState::save_everything_next() {
  for (MemberState& member : members_) member.is_stored = false;
  has_saved_ = false;
}

}  // namespace troupe::detail
