#pragma once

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
};

/// What a Registry holds.
class CodeTable {
 public:
  void insert(const CodeKey& key, std::string name, Callable callable);

  [[nodiscard]] bool contains(const CodeKey& key) const { return by_key_.contains(&key); }
  /// Throws Unregistered, naming the function.
  [[nodiscard]] const Code& at(const CodeKey& key) const;
  /// The entry of that name, whatever its signature, or null.
  [[nodiscard]] const Code* find(CodeId id) const;

  std::vector<std::function<void(const Settings&)>> setups;
  /// The program's arguments, once `serve_if_worker` has seen this table.
  mutable std::optional<std::vector<std::string>> arguments;

 private:
  std::unordered_map<const CodeKey*, std::shared_ptr<const Code>> by_key_;
  std::unordered_map<std::uint64_t, const Code*> by_name_;
};

/// This process's executable, for messages.
std::string program_path();

}  // namespace troupe::detail
