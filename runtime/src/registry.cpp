#include <troupe/runtime/detail/lambda_tasks.hpp>
#include <troupe/runtime/registry.hpp>

#include <cxxabi.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <mutex>

#include "hosting/code_table.hpp"
#include "hosting/schema.hpp"

namespace troupe {
namespace detail {
namespace {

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

struct EnrolledLambda {
  const CodeKey* key;
  const std::type_info* type;
  Callable (*make)();
};

/// A library may be loaded, and so enrol its lambdas, at any time.
struct EnrolledLambdas {
  std::mutex mutex;
  std::vector<EnrolledLambda> lambdas;
};

EnrolledLambdas& enrolled() {
  static EnrolledLambdas instance;
  return instance;
}

std::shared_ptr<const Code> make_code(const CodeKey* key, std::string name, std::uint64_t name_hash,
                                      Callable callable) {
  if (callable.streams) callable.signature.insert(0, "stream of ");
  const CodeId id{name_hash, stable_hash(callable.signature)};
  std::string schema = schema_of(callable);
  const bool details = has_details(schema);
  return std::make_shared<const Code>(
      Code{std::move(name), id, std::move(callable), key, std::move(schema), details});
}

}  // namespace

std::uint64_t stable_hash(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325U;
  for (const char letter : text) hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001b3U;
  return hash;
}

std::string_view source_name(const CodeKey& key) { return name_in(key.spelling); }

bool enrol_lambda(const CodeKey& key, const std::type_info& type, Callable (*make)()) {
  const std::lock_guard lock{enrolled().mutex};
  enrolled().lambdas.push_back({&key, &type, make});
  return true;
}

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
  const std::uint64_t name_hash = stable_hash(name);
  if (by_name_.contains(name_hash)) {
    throw AlreadyExists{
        fmt::format("cannot register {} as '{}': the name is taken", name_in(key.spelling), name)};
  }
  by_key_[&key] = make_code(&key, std::move(name), name_hash, std::move(callable));
  by_name_[name_hash] = by_key_[&key].get();
}

/// Another build may number its lambdas otherwise, so the build is a part of each one's identity. Two files
/// can give their lambdas the same name, and those are told apart by their order.
CodeTable& CodeTable::add_lambdas() {
  const std::lock_guard lock{enrolled().mutex};
  for (const auto& [key, type, make] : enrolled().lambdas) {
    if (contains(*key)) continue;
    Callable callable = make();
    std::string name = type_name(*type);
    std::uint64_t name_hash = stable_hash(build_of(callable) + name);
    while (by_name_.contains(name_hash)) ++name_hash;
    by_key_[key] = make_code(key, std::move(name), name_hash, std::move(callable));
    by_name_[name_hash] = by_key_[key].get();
  }
  return *this;
}

const ActorTraits& CodeTable::traits_of(const Code& constructor) const {
  static const ActorTraits none;
  const auto found = traits_.find(constructor.key);
  return found == traits_.end() ? none : found->second;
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

void Registry::add_routine(detail::Routine routine) {
  std::vector<detail::Routine>& routines = table_->routines;
  const auto known = std::ranges::find(routines, routine.name, &detail::Routine::name);
  if (known == routines.end()) {
    routines.push_back(std::move(routine));
  } else if (known->key != routine.key) {
    throw AlreadyExists{fmt::format("cannot register {} as '{}': the name is taken",
                                    detail::source_name(*routine.key), routine.name)};
  }
}

Registry& Registry::add_setup(std::function<void(const Settings&)> setup) {
  if (!setup) throw InvalidArgument{"add_setup was given an empty function"};
  table_->setups.push_back(std::move(setup));
  return *this;
}

void Registry::insert(const detail::CodeKey& key, std::string name, detail::Callable callable) {
  table_->insert(key, std::move(name), std::move(callable));
}

void Registry::insert_method(const detail::CodeKey& type, const detail::CodeKey& key,
                             const detail::CodeKey& as_declared, std::string name,
                             detail::Callable callable) {
  table_->insert(key, std::move(name), std::move(callable));
  table_->traits_of(type).methods[&as_declared] = &table_->at(key);
}

void Registry::insert_exception(std::string_view name, const detail::ExceptionType& type) {
  if (name.empty()) throw InvalidArgument{detail::type_name(*type.type) + " needs a name that is not empty"};
  for (const detail::RegisteredException& known : table_->exceptions) {
    const bool same_type = *known.handling.type == *type.type;
    if (same_type && known.name == name) return;
    if (!same_type && known.name != name) continue;
    throw AlreadyExists{fmt::format("cannot register {} as '{}': {} is registered as '{}'",
                                    detail::type_name(*type.type), name,
                                    detail::type_name(*known.handling.type), known.name)};
  }
  table_->exceptions.push_back({std::string{name}, detail::schema_of({type.type, type.describe}), type});
}

void Registry::keep(const detail::CodeKey& type, detail::KeptMember member) {
  const std::string what = fmt::format("cannot keep '{}' of {}", member.name, table_->at(type).name);
  detail::ActorTraits& traits = table_->traits_of(type);
  const auto known = std::ranges::find(traits.kept, member.name, &detail::KeptMember::name);
  if (known != traits.kept.end() && known->save == member.save) return;
  if (known != traits.kept.end() || std::ranges::count(traits.discarded, member.name) > 0)
    throw AlreadyExists{what + ": that name is kept or discarded already"};
  if (detail::has_handles(detail::schema_of(member.type))) {
    throw InvalidArgument{
        what +
        ": a future or a handle means nothing once the cluster has restarted. Keep the value, "
        "or the actor's name"};
  }
  traits.kept.push_back(std::move(member));
}

void Registry::discard(const detail::CodeKey& type, std::string_view name) {
  detail::ActorTraits& traits = table_->traits_of(type);
  if (std::ranges::count(traits.kept, name, &detail::KeptMember::name) > 0)
    throw AlreadyExists{fmt::format("cannot discard '{}' of {}: it is kept", name, table_->at(type).name)};
  traits.discarded.emplace_back(name);
}

void Registry::set_hook(const detail::CodeKey& type, detail::Hook hook, detail::Callable callable) {
  detail::ActorTraits& traits = table_->traits_of(type);
  const bool starts = hook == detail::Hook::Start;
  std::shared_ptr<const detail::Code>& code = starts ? traits.on_start : traits.on_stop;
  std::string name = table_->at(type).name + (starts ? ".on_start" : ".on_stop");
  if (code && code->callable.run != callable.run) throw AlreadyExists{name + " is set already"};
  code = detail::make_code(nullptr, std::move(name), 0, std::move(callable));
}

}  // namespace troupe
