#include "cluster/monitoring/symbols.hpp"

#include <cxxabi.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <fmt/core.h>

#include <cstdlib>
#include <filesystem>
#include <memory>
#include <span>

namespace troupe::cli {
namespace {

constexpr std::size_t longest_function_name = 200;

template <class T>
using Malloced = std::unique_ptr<T, decltype(&std::free)>;

/// Without template arguments and parameters, which can run to pages. An operator's brackets do not pair up,
/// so its name stays whole.
std::string without_arguments(const std::string& name) {
  if (name.find("operator<") != std::string::npos || name.find("operator>") != std::string::npos) return name;
  std::string outline;
  int depth = 0;
  for (const char letter : name.substr(0, name.find(" [clone"))) {
    if (letter == '<' || letter == '(') ++depth;
    if (depth == 0) outline += letter;
    if (letter == '>' || letter == ')') --depth;
  }
  if (depth != 0) return name;
  for (std::size_t gap = 0; (gap = outline.find("::::")) != std::string::npos;)
    outline.erase(gap, 2);  // No name.
  if (outline.ends_with(" const")) outline.erase(outline.rfind(' '));
  return outline.ends_with("operator") ? outline + "()" : outline;
}

std::string readable_name(std::string_view symbol) {
  const std::string plain{symbol.substr(0, symbol.find('@'))};
  const Malloced<char> demangled{
      plain.starts_with("_Z") ? abi::__cxa_demangle(plain.c_str(), nullptr, nullptr, nullptr) : nullptr,
      &std::free};
  std::string name = demangled ? demangled.get() : plain;
  // Without debug information, only this one's arguments name a function that was inlined into it.
  if (!name.starts_with("void troupe::detail::run_callee<")) name = without_arguments(name);
  return name.size() > longest_function_name ? name.substr(0, longest_function_name) + "..." : name;
}

std::string place_text(const char* file, std::uint64_t line) {
  return file != nullptr ? fmt::format(" at {}:{}", std::filesystem::path{file}.filename().string(), line)
                         : "";
}

/// Where an inlined function was called.
std::string call_site_of(Dwarf_Die* unit, Dwarf_Die* inlined) {
  Dwarf_Attribute attribute;
  Dwarf_Word file = 0;
  Dwarf_Word line = 0;
  Dwarf_Files* files = nullptr;
  if (dwarf_formudata(dwarf_attr(inlined, DW_AT_call_file, &attribute), &file) != 0 ||
      dwarf_formudata(dwarf_attr(inlined, DW_AT_call_line, &attribute), &line) != 0 ||
      dwarf_getsrcfiles(unit, &files, nullptr) != 0)
    return {};
  return place_text(dwarf_filesrc(files, file, nullptr, nullptr), line);
}

/// The scopes around an address, innermost first, as they lie in the code and not in the source.
std::vector<Dwarf_Die> scopes_at(Dwarf_Die* unit, Dwarf_Addr address) {
  Dwarf_Die* found = nullptr;
  if (unit == nullptr || dwarf_getscopes(unit, address, &found) <= 0) return {};
  const Malloced<Dwarf_Die> in_source{found, &std::free};
  const int count = dwarf_getscopes_die(in_source.get(), &found);
  if (count <= 0) return {};
  const Malloced<Dwarf_Die> in_code{found, &std::free};
  return {in_code.get(), in_code.get() + count};
}

}  // namespace

std::vector<std::string> frames_at(Dwfl* session, std::uint64_t address) {
  Dwfl_Module* module = dwfl_addrmodule(session, address);
  if (module == nullptr) return {fmt::format("{:#x}", address)};
  int line = 0;
  const char* file =
      dwfl_lineinfo(dwfl_module_getsrc(module, address), nullptr, &line, nullptr, nullptr, nullptr);
  std::string place = place_text(file, static_cast<std::uint64_t>(line));

  std::vector<std::string> frames;
  Dwarf_Addr bias = 0;
  Dwarf_Die* unit = dwfl_module_addrdie(module, address, &bias);
  for (Dwarf_Die& scope : scopes_at(unit, address - bias)) {
    if (dwarf_tag(&scope) == DW_TAG_subprogram) break;
    if (dwarf_tag(&scope) != DW_TAG_inlined_subroutine) continue;
    Dwarf_Attribute attribute;
    const char* name = dwarf_formstring(dwarf_attr_integrate(&scope, DW_AT_linkage_name, &attribute));
    if (name == nullptr) name = dwarf_diename(&scope);
    frames.push_back(readable_name(name != nullptr ? name : "?") + place);
    place = call_site_of(unit, &scope);
  }

  Dwarf_Addr start = 0;
  const std::filesystem::path library =
      dwfl_module_info(module, nullptr, &start, nullptr, nullptr, nullptr, nullptr, nullptr);
  const char* symbol = dwfl_module_addrname(module, address);
  frames.push_back((symbol != nullptr ? readable_name(symbol) : fmt::format("+{:#x}", address - start)) +
                   (place.empty() ? " in " + library.filename().string() : place));
  return frames;
}

}  // namespace troupe::cli
