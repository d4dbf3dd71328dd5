#include "files/safetensors.hpp"

#include <troupe/compute/tensor.hpp>

#include "files/json.hpp"

#include <algorithm>
#include <bit>

namespace troupe::train {
namespace {

static_assert(std::endian::native == std::endian::little,
              "safetensors files are little-endian, and no bytes are swapped");

constexpr std::uint64_t most_header_bytes = 100'000'000;  // The format's own limit.

float from_half(std::uint16_t bits) {
  const std::uint32_t sign = (bits & 0x8000U) << 16U;
  const std::uint32_t magnitude = bits & 0x7FFFU;
  if (magnitude < 0x400U) {  // Subnormal: a count of the smallest steps.
    return std::bit_cast<float>(sign |
                                std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F));
  }
  // The exponent's bias grows from 15 to 127, except that infinity and NaN keep the highest exponent.
  const std::uint32_t raise = magnitude < 0x7C00U ? 127 - 15 : 255 - 31;
  return std::bit_cast<float>(sign | ((magnitude << 13U) + (raise << 23U)));
}

}  // namespace

std::size_t element_count(const std::vector<std::size_t>& shape) {
  std::size_t count = 1;
  for (const std::size_t side : shape) {
    if (__builtin_mul_overflow(count, side, &count)) return SIZE_MAX;
  }
  return count;
}

std::string safetensors_header(const std::vector<NamedShape>& tensors,
                               const std::map<std::string, std::string>& metadata, compute::DType type) {
  Json header{{"__metadata__", metadata}};
  std::uint64_t offset = 0;
  for (const auto& [name, shape] : tensors) {
    const std::uint64_t end = offset + element_count(shape) * size_of(type);
    header[name] = {{"dtype", type == compute::DType::BF16 ? "BF16" : "F32"},
                    {"shape", shape},
                    {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = header.dump();
  text.resize(compute::round_up(text.size(), 8), ' ');
  const auto length = std::bit_cast<std::array<char, 8>>(std::uint64_t{text.size()});
  return std::string{length.begin(), length.end()} + text;
}

SafetensorsFile::SafetensorsFile(const std::filesystem::path& path) : file_{path} {
  if (file_.read_some(0, 64).starts_with("version https://git-lfs")) {
    throw InvalidData{path.string() +
                      " is a Git LFS pointer, not the weights; fetch them with `git lfs pull`"};
  }
  std::uint64_t length = 0;
  file_.read(0, std::as_writable_bytes(std::span{&length, 1}));
  if (length > most_header_bytes || length > file_.size() - sizeof length) {
    throw InvalidData{path.string() + " is not a safetensors file, or is cut short"};
  }
  const std::uint64_t start = sizeof length + length;
  const Json header = JsonField::parse(file_.read_some(sizeof length, length), path.string() + "'s header");
  for (const auto& [name, field] : JsonField{header, path}.members()) {
    if (name == "__metadata__") continue;
    const std::vector<std::size_t> range = field["data_offsets"].counts();
    if (range.size() != 2 || range[0] > range[1]) field["data_offsets"].refuse("a start and an end");
    if (range[1] > file_.size() - start) throw InvalidData{path.string() + " is cut short, within " + name};
    entries_[name] = {field["dtype"].text(), field["shape"].counts(), start + range[0], range[1] - range[0]};
  }
}

void SafetensorsFile::read(const std::string& name, std::size_t first, std::span<float> values) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) throw InvalidData{path().string() + " has no tensor " + name};
  const Entry& entry = found->second;
  if (entry.type != "F32" && entry.type != "F16" && entry.type != "BF16") {
    throw Unsupported{path().string() + ": " + name + " is " + entry.type +
                      "; only F32, F16 and BF16 are supported"};
  }
  const std::size_t width = entry.type == "F32" ? 4 : 2;
  const std::size_t count = entry.bytes / width;
  if (entry.bytes % width != 0 || count != element_count(entry.shape) || first + values.size() > count) {
    throw InvalidData{path().string() + ": " + name + " does not have the size that it should"};
  }
  if (width == 4) {
    file_.read(entry.offset + first * width, std::as_writable_bytes(values));
    return;
  }
  std::vector<std::uint16_t> halves(values.size());
  file_.read(entry.offset + first * width, std::as_writable_bytes(std::span{halves}));
  const bool is_bf16 = entry.type == "BF16";
  std::ranges::transform(halves, values.begin(), [is_bf16](std::uint16_t bits) {
    return is_bf16 ? compute::BFloat16{bits}.value() : from_half(bits);
  });
}

}  // namespace troupe::train
