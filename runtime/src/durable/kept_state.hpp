#pragma once

#include <map>
#include <string>
#include <vector>

#include "core.hpp"

namespace troupe::detail {

using ChangedMembers = std::map<std::string, MemberChanges>;

/// Moves a durable actor's kept members to and from their stored form. It runs the program's own code, so it
/// is called without the lock, by the actor's calls.
class KeptState {
 public:
  KeptState(Core& core, const ActorTraits& traits, OpenState identity);

  /// Takes the state over from any earlier incarnation, and loads it into `actor`. Throws TypeMismatch if
  /// this build would misread it.
  void restore(void* actor);

  /// What has changed since the last call. Throws LimitExceeded for an entry that is too large.
  ChangedMembers take_changes(void* actor, Calls calls);
  /// For changes that were taken and then not stored.
  void save_everything_next();

 private:
  struct MemberState {
    const KeptMember* code = nullptr;
    std::string schema;
    bool is_stored = false;    ///< Whole, and as this build writes it.
    std::string stored_value;  ///< Of a member without keys.
    /// While calls are still running, each save of a map reports every entry that they have touched. This
    /// holds the entries that are saved already, so that they are not written again.
    std::map<std::string, std::optional<std::string>> saved_in_call;
  };
  class Writer;  // NOLINT(*-virtual-class-destructor): it is final.

  void check_names(const std::map<std::string, std::string>& stored);
  void load(MemberState& member, const std::string& stored_schema, void* actor);
  [[nodiscard]] std::string title() const {
    return "the stored state of '" + to_string(identity_.actor) + "'";
  }

  Core& core_;
  const ActorTraits& traits_;
  OpenState identity_;
  std::vector<MemberState> members_;
  std::vector<std::string> to_discard_;
  bool has_saved_ = false;
};

}  // namespace troupe::detail
