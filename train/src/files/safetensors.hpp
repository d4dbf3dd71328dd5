#pragma once

#include <troupe/compute/tensor.hpp>
#include <troupe/datasets/files.hpp>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace troupe::train {

struct NamedShape {
  std::string name;
  std::vector<std::size_t> shape;

  bool operator==(const NamedShape&) const = default;
};

/// The product of the dimensions, or the largest size_t if that overflows.
[[nodiscard]] std::size_t element_count(const std::vector<std::size_t>& shape);

/// What a safetensors file of F32 or BF16 tensors begins with. Their elements follow, in the order given.
[[nodiscard]] std::string safetensors_header(const std::vector<NamedShape>& tensors,
                                             const std::map<std::string, std::string>& metadata,
                                             compute::DType type = compute::DType::F32);

/// A safetensors file, read a piece at a time. Throws InvalidData, naming it, if it is damaged.
class SafetensorsFile {
 public:
  struct Entry {
    std::string type;
    std::vector<std::size_t> shape;
    std::uint64_t offset = 0;  ///< From the start of the file.
    std::uint64_t bytes = 0;
  };

  explicit SafetensorsFile(const std::filesystem::path& path);

  [[nodiscard]] const std::filesystem::path& path() const { return file_.path(); }
  [[nodiscard]] const std::map<std::string, Entry>& entries() const { return entries_; }

  /// Elements of an F32, F16 or BF16 tensor, from `first` on.
  void read(const std::string& name, std::size_t first, std::span<float> values) const;

 private:
  datasets::InputFile file_;
  std::map<std::string, Entry> entries_;
};

}  // namespace troupe::train
