#include <troupe/runtime/registry.hpp>

#include <cxxabi.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>

#include "hosting/code_table.hpp"

namespace troupe {
namespace detail {
namespace {

/// FNV-1a, which is the same in every build.
std::uint64_t stable_hash(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325U;
  for (const char letter : text) hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001b3U;
  return hash;
}

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  for (std::size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
}

/// Cuts the name of the function or class out of the compiler's text for `spelling_of`.
std::string_view name_in(std::string_view spelling) {
  const auto value_of = [&](std::string_view parameter) {
    const std::size_t start = spelling.find(parameter);
    if (start == std::string_view::npos) return spelling;
    const std::string_view rest = spelling.substr(start + parameter.size());
    return rest.substr(0, std::min(rest.find(", Class = "), rest.find_first_of(";]")));
  };
  const std::string_view callee = value_of("Callee = ");
  return callee == "0" ? value_of("Class = ") : callee;
}

}  // namespace

std::string type_name(const std::type_info& type) {
  const std::unique_ptr<char, decltype(&std::free)> demangled{
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr), &std::free};
  std::string name = demangled ? demangled.get() : type.name();
  replace_all(name, "std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >",
              "std::string");
  replace_all(name, "(anonymous namespace)::", "");
  return name;
}

bool Layouts::first_sight(std::type_index type) {
  if (std::ranges::find(seen_, type) != seen_.end()) return false;
  seen_.push_back(type);
  return true;
}

std::string program_path() {
  std::array<char, PATH_MAX> path{};
  const ssize_t size = readlink("/proc/self/exe", path.data(), path.size());
  return size > 0 ? std::string{path.data(), static_cast<std::size_t>(size)} : "this program";
}

void CodeTable::insert(const CodeKey& key, std::string name, Callable callable) {
  if (name.empty())
    throw InvalidArgument{fmt::format("{} needs a name that is not empty", name_in(key.spelling))};
  if (const auto known = by_key_.find(&key); known != by_key_.end()) {
    if (known->second->name == name) return;
    throw AlreadyExists{fmt::format("cannot register {} as '{}': it is registered as '{}'",
                                    name_in(key.spelling), name, known->second->name)};
  }
  const CodeId id{stable_hash(name), stable_hash(callable.signature)};
  if (find(id) != nullptr) {
    throw AlreadyExists{
        fmt::format("cannot register {} as '{}': the name is taken", name_in(key.spelling), name)};
  }
  auto code = std::make_shared<const Code>(Code{std::move(name), id, std::move(callable)});
  by_name_[id.name_hash] = code.get();
  by_key_[&key] = std::move(code);
}

const Code& CodeTable::at(const CodeKey& key) const {
  const auto found = by_key_.find(&key);
  if (found == by_key_.end()) {
    throw Unregistered{fmt::format("{} is not registered: add it to the Registry before serve_if_worker",
                                   name_in(key.spelling))};
  }
  return *found->second;
}

const Code* CodeTable::find(CodeId id) const {
  const auto found = by_name_.find(id.name_hash);
  return found == by_name_.end() ? nullptr : found->second;
}

}  // namespace detail

Registry::Registry() : table_{std::make_unique<detail::CodeTable>()} {}

Registry::Registry(const Registry& other) : table_{std::make_unique<detail::CodeTable>(*other.table_)} {}

Registry& Registry::operator=(const Registry& other) {
  if (this != &other) *table_ = *other.table_;
  return *this;
}

Registry::~Registry() = default;

Registry& Registry::add_setup(std::function<void(const Settings&)> setup) {
  if (!setup) throw InvalidArgument{"add_setup was given an empty function"};
  table_->setups.push_back(std::move(setup));
  return *this;
}

void Registry::insert(const detail::CodeKey& key, std::string name, detail::Callable callable) {
  table_->insert(key, std::move(name), std::move(callable));
}

}  // namespace troupe
