#include <elf.h>
#include <fmt/core.h>
#include <link.h>

#include <algorithm>
#include <span>

#include "hosting/code_table.hpp"

namespace troupe::detail {
namespace {

struct BuildSearch {
  std::uintptr_t address = 0;
  std::string build;
};

/// A note is a header, a name and a description. Each begins at a multiple of the segment's alignment.
std::string build_id_in(std::span<const unsigned char> notes, std::size_t alignment) {
  const auto aligned = [&](std::size_t size) { return (size + alignment - 1) / alignment * alignment; };
  while (notes.size() >= sizeof(Elf64_Nhdr)) {
    const auto& header = *reinterpret_cast<const Elf64_Nhdr*>(notes.data());
    const std::size_t description = aligned(sizeof header + header.n_namesz);
    if (header.n_type == NT_GNU_BUILD_ID) {
      std::string text;
      for (const unsigned char byte : notes.subspan(description, header.n_descsz))
        text += fmt::format("{:02x}", byte);
      return text;
    }
    notes = notes.subspan(std::min(aligned(description + header.n_descsz), notes.size()));
  }
  return {};
}

int search_module(dl_phdr_info* module, std::size_t /*size*/, void* erased) {
  BuildSearch& search = *static_cast<BuildSearch*>(erased);
  const std::span segments{module->dlpi_phdr, module->dlpi_phnum};
  const auto has_address = [&](const Elf64_Phdr& segment) {
    return segment.p_type == PT_LOAD &&
           search.address - (module->dlpi_addr + segment.p_vaddr) < segment.p_memsz;
  };
  if (std::ranges::none_of(segments, has_address)) return 0;
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type != PT_NOTE || !search.build.empty()) continue;
    // NOLINTNEXTLINE(*-no-int-to-ptr): the loader gives addresses as numbers.
    const auto* start = reinterpret_cast<const unsigned char*>(module->dlpi_addr + segment.p_vaddr);
    search.build = build_id_in({start, segment.p_memsz}, std::max<std::size_t>(segment.p_align, 4));
  }
  return 1;
}

}  // namespace

std::string build_of(const Callable& callable) {
  BuildSearch search{reinterpret_cast<std::uintptr_t>(callable.run)};
  dl_iterate_phdr(&search_module, &search);
  return search.build;
}

}  // namespace troupe::detail
