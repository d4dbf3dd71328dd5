#pragma once

#include <troupe/runtime/detail/routine.hpp>
#include <troupe/runtime/registry.hpp>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "protocol/call_messages.hpp"

namespace troupe::detail {

struct Code {
  std::string name;
  CodeId id;
  Callable callable;
  const CodeKey* key = nullptr;
  std::string schema;
  bool has_details = false;  ///< `schema` says more than the signature does.
};

/// What a Registry knows of an actor class, besides its constructor and methods.
struct ActorTraits {
  std::vector<KeptMember> kept;
  std::vector<std::string> discarded;
  std::shared_ptr<const Code> on_start;
  std::shared_ptr<const Code> on_stop;
  /// Each method, by the key that it has in the class that declares it.
  std::unordered_map<const CodeKey*, const Code*> methods;
};

struct RegisteredException {
  std::string name;
  std::string schema;
  ExceptionType handling;
};

/// What a Registry holds.
class CodeTable {
 public:
  void insert(const CodeKey& key, std::string name, Callable callable);
  /// Adds the lambdas that this program calls as tasks without registering them.
  CodeTable& add_lambdas();

  [[nodiscard]] bool contains(const CodeKey& key) const { return by_key_.contains(&key); }
  /// Throws Unregistered, naming the function.
  [[nodiscard]] const Code& at(const CodeKey& key) const;
  /// The entry of that name, whatever its signature, or null.
  [[nodiscard]] const Code* find(CodeId id) const;

  [[nodiscard]] const ActorTraits& traits_of(const Code& constructor) const;
  ActorTraits& traits_of(const CodeKey& type) { return traits_[&type]; }

  std::vector<std::function<void(const Settings&)>> setups;
  std::vector<RegisteredException> exceptions;
  std::vector<Routine> routines;
  /// The program's arguments, once `serve_if_worker` has seen this table.
  mutable std::optional<std::vector<std::string>> arguments;

 private:
  std::unordered_map<const CodeKey*, std::shared_ptr<const Code>> by_key_;
  std::unordered_map<std::uint64_t, const Code*> by_name_;
  std::unordered_map<const CodeKey*, ActorTraits> traits_;
};

/// FNV-1a, which is the same in every build.
std::uint64_t stable_hash(std::string_view text);

/// The linker's build id of the executable or library that has this code.
std::string build_of(const Callable& callable);

/// Such as "Account::deposit".
std::string_view source_name(const CodeKey& key);

/// This process's executable, for messages.
std::string program_path();

}  // namespace troupe::detail
