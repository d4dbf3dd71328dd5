#include "files/model_weights.hpp"

#include <troupe/datasets/text.hpp>
#include <troupe/train/optimizer.hpp>

#include "files/json.hpp"
#include "files/output_file.hpp"
#include "files/paths.hpp"

#include <fmt/format.h>

#include <set>

namespace troupe::train {
namespace {

constexpr std::uint64_t most_index_bytes = std::uint64_t{128} << 20U;

/// The tensors in which a file stores a parameter.
std::vector<NamedShape> stored_shapes(const Parameter& parameter) {
  if (parameter.kind == Parameter::Kind::TransposedMatrix)
    return {{parameter.name, {parameter.cols, parameter.rows}}};
  const bool vector = parameter.kind == Parameter::Kind::Vector;
  const auto shape_of = [&](std::size_t rows) {
    return vector ? std::vector{rows} : std::vector{rows, parameter.cols};
  };
  if (parameter.bands.empty()) return {{parameter.name, shape_of(vector ? parameter.cols : parameter.rows)}};
  std::vector<NamedShape> shapes;
  shapes.reserve(parameter.bands.size());
  for (const Parameter::Band& band : parameter.bands) shapes.push_back({band.name, shape_of(band.rows)});
  return shapes;
}

std::vector<NamedShape> stored_shapes(const Layout& layout) {
  std::vector<NamedShape> shapes;
  for (const Layer& layer : layout) {
    for (const Parameter& parameter : layer)
      std::ranges::move(stored_shapes(parameter), std::back_inserter(shapes));
  }
  return shapes;
}

std::vector<float> transposed(const std::vector<float>& matrix, std::size_t rows, std::size_t cols) {
  constexpr std::size_t band = 16;  // Rows read together, so that writes fill whole cache lines.
  std::vector<float> result(matrix.size());
  for (std::size_t first = 0; first < rows; first += band) {
    for (std::size_t col = 0; col < cols; ++col) {
      for (std::size_t row = first; row < std::min(first + band, rows); ++row)
        result[col * rows + row] = matrix[row * cols + col];
    }
  }
  return result;
}

std::set<std::filesystem::path> weight_files(const std::filesystem::path& folder) {
  const std::filesystem::path single = folder / "model.safetensors";
  const std::filesystem::path index = folder / "model.safetensors.index.json";
  if (path_exists(single)) return {single};
  if (!path_exists(index)) {
    throw NotFound{single.string() + " does not exist" +
                   (path_exists(folder / "pytorch_model.bin")
                        ? "; pytorch_model.bin is not supported, so save the model again as safetensors"
                        : "")};
  }
  const Json root = JsonField::parse(datasets::read_text(index, most_index_bytes), index);
  std::set<std::filesystem::path> files;
  for (const auto& [name, file] : JsonField{root, index}["weight_map"].members()) {
    if (file.text().find_first_of(std::string_view{"/\0", 2}) != std::string::npos)
      file.refuse("the name of a file in the same folder");
    files.insert(folder / file.text());
  }
  return files;
}

/// Older files also hold what follows from the config: GPT-2's causal masks and Llama's frequencies.
bool is_derived(std::string_view name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
         name.ends_with("rotary_emb.inv_freq");
}

bool hold_the_same(const StoredTensor& one, const StoredTensor& other) {
  const std::vector<std::size_t>& shape = one.file->entries().at(one.name).shape;
  if (shape != other.file->entries().at(other.name).shape) return false;
  const std::size_t size = element_count(shape);
  constexpr std::size_t piece = 1U << 16U;
  for (std::size_t first = 0; first < size; first += piece) {
    std::vector<float> ones(std::min(piece, size - first));
    std::vector<float> others(ones.size());
    one.file->read(one.name, first, ones);
    other.file->read(other.name, first, others);
    if (ones != others) return false;
  }
  return true;
}

/// A tensor may be stored twice, in two files or with and without its prefix, but only if the copies agree.
void add_tensor(StoredTensors& tensors, const std::string& name, const StoredTensor& tensor) {
  const auto [entry, added] = tensors.emplace(name, tensor);
  const StoredTensor& earlier = entry->second;
  if (added || hold_the_same(earlier, tensor)) return;
  throw InvalidData{fmt::format("the weights hold two different copies of {}: {} in {}, and {} in {}", name,
                                earlier.name, earlier.file->path().string(), tensor.name,
                                tensor.file->path().string())};
}

/// By the names that `layout` uses. A model that was saved without its head omits their prefix, such as
/// "model.".
StoredTensors stored_tensors(const std::filesystem::path& folder, const Layout& layout) {
  const Layer& tables = layout.front();
  const std::string prefix = tables.front().name.substr(0, tables.front().name.find('.') + 1);
  const std::string head = "lm_head.weight";
  std::set<std::string> wanted;
  for (NamedShape& tensor : stored_shapes(layout)) wanted.insert(std::move(tensor.name));
  StoredTensors tensors;
  for (const std::filesystem::path& path : weight_files(folder)) {
    const auto file = std::make_shared<const SafetensorsFile>(path);
    for (const auto& [name, entry] : file->entries()) {
      if (!is_derived(name))
        add_tensor(tensors, wanted.contains(prefix + name) ? prefix + name : name, {file, name});
    }
  }
  // A tied head is the token table, which a file may hold under either name or both.
  // GPT-2 cannot be untied, so its token table counts even if the two differ.
  if (wanted.contains(head) || !tensors.contains(head)) return tensors;
  const StoredTensor tied = tensors.extract(head).mapped();
  if (const auto [table, added] = tensors.emplace(tables.front().name, tied);
      !added && prefix != "transformer." && !hold_the_same(table->second, tied)) {
    throw InvalidData{
        fmt::format("{}: {} differs from {}, but config.json's tie_word_embeddings makes them one",
                    tied.file->path().string(), head, table->second.name)};
  }
  return tensors;
}

void read_parameter(const StoredTensors& tensors, const Parameter& parameter, std::size_t first,
                    std::span<float> values) {
  if (parameter.kind == Parameter::Kind::TransposedMatrix) {
    const auto& [file, name] = tensors.at(parameter.name);
    std::vector<float> whole(parameter.size());
    file->read(name, 0, whole);
    whole = transposed(whole, parameter.cols, parameter.rows);
    std::ranges::copy(std::span{whole}.subspan(first, values.size()), values.begin());
    return;
  }
  for_each_band(parameter, first, values,
                [&](const std::string& band, std::size_t within, std::span<float> part) {
                  const auto& [file, name] = tensors.at(band);
                  file->read(name, within, part);
                });
}

}  // namespace

void for_each_band(const Parameter& parameter, std::size_t first, std::span<float> values,
                   const std::function<void(const std::string&, std::size_t, std::span<float>)>& visit) {
  for (const NamedShape& band : stored_shapes(parameter)) {
    const std::size_t size = element_count(band.shape);
    const std::size_t skipped = std::min(first, size);
    const std::size_t count = std::min(values.size(), size - skipped);
    if (count != 0) visit(band.name, skipped, values.first(count));
    first -= skipped;
    values = values.subspan(count);
  }
}

ParameterSource source_of(StoredTensors tensors, const Layout& layout, const std::filesystem::path& folder,
                          std::string_view config) {
  StoredTensors used;
  for (const NamedShape& wanted : stored_shapes(layout)) {
    auto stored = tensors.extract(wanted.name);
    if (!stored) throw InvalidData{fmt::format("the weights in {} lack {}", folder.string(), wanted.name)};
    const auto& [file, name] = stored.mapped();
    if (const auto& shape = file->entries().at(name).shape; shape != wanted.shape) {
      throw InvalidData{fmt::format("{}: {} has the shape [{}], but {} calls for [{}]", file->path().string(),
                                    name, fmt::join(shape, ", "), config, fmt::join(wanted.shape, ", "))};
    }
    file->read(name, 0, {});  // Checks its type and size now.
    used.insert(std::move(stored));
  }
  if (!tensors.empty()) {
    const auto& [file, name] = tensors.begin()->second;
    throw InvalidData{
        fmt::format("{} holds {}, which the model in {} does not use", file->path().string(), name, config)};
  }
  return std::bind_front(read_parameter, std::move(used));
}

ParameterSource open_weights(const std::filesystem::path& folder, const Layout& layout) {
  return source_of(stored_tensors(folder, layout), layout, folder, "config.json");
}

void write_weights(const std::filesystem::path& path, const Layout& layout, const ParameterSource& weights,
                   Precision precision) {
  OutputFile file{path};
  file.write(safetensors_header(stored_shapes(layout), {{"format", "pt"}}, working_type(precision)));
  for (const Layer& layer : layout) {
    for (const Parameter& parameter : layer) {
      std::vector<float> values(parameter.size());
      weights(parameter, 0, values);
      if (parameter.kind == Parameter::Kind::TransposedMatrix)
        values = transposed(values, parameter.rows, parameter.cols);
      if (precision == Precision::Bf16) {
        std::vector<compute::BFloat16> rounded(values.size());
        std::ranges::transform(values, rounded.begin(), compute::BFloat16::from);
        file.write(std::as_bytes(std::span{rounded}));
      } else {
        file.write(std::as_bytes(std::span{values}));
      }
    }
  }
  file.sync();
}

}  // namespace troupe::train
