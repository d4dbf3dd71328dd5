// Instrument: train/src/files/{json,safetensors}.cpp

#include "files/safetensors.hpp"

#include "support/scratch_folder.hpp"
#include "targets.hpp"

#include <cstdint>

namespace troupe::fuzz {

/// Text and a zero byte stand for a header and its length, which mutation would rarely keep in step.
void safetensors(std::string_view input) {
  static testing::ScratchFolder folder;
  std::string content{input};
  if (const std::uint64_t length = input.find('\0'); input.starts_with('{') && length < input.size()) {
    content.erase(length, 1).insert(0, reinterpret_cast<const char*>(&length), sizeof length);
  }
  const train::SafetensorsFile file{folder.write("model.safetensors", content)};
  for (const auto& [name, entry] : file.entries()) {
    insist(entry.offset <= content.size() && entry.bytes <= content.size() - entry.offset,
           "a tensor lies within its file");
    const std::size_t count = train::element_count(entry.shape);
    std::vector<float> values(std::min(count, content.size()));
    file.read(name, 0, values);
    insist(entry.bytes == 2 * count || entry.bytes == 4 * count, "a tensor has just the bytes of its shape");
    file.read(name, count / 2, std::span{values}.subspan(count / 2));
  }
}

}  // namespace troupe::fuzz
