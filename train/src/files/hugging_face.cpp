#include "files/hugging_face.hpp"

#include <troupe/datasets/text.hpp>

#include "files/model_config.hpp"
#include "files/output_file.hpp"
#include "model/layout.hpp"

#include <fmt/format.h>

#include <array>
#include <memory>
#include <set>

namespace troupe::train {
namespace {

namespace fs = std::filesystem;

constexpr auto tokenizer_files =
    std::to_array<const char*>({"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
                                "added_tokens.json", "chat_template.jinja", "vocab.json", "merges.txt"});

/// The tensors that a parameter is in a file.
std::vector<NamedShape> stored_shapes(const Parameter& parameter) {
  if (parameter.kind == Parameter::Kind::Vector) return {{parameter.name, {parameter.cols}}};
  if (parameter.kind == Parameter::Kind::TransposedMatrix)
    return {{parameter.name, {parameter.cols, parameter.rows}}};
  if (parameter.bands.empty()) return {{parameter.name, {parameter.rows, parameter.cols}}};
  std::vector<NamedShape> shapes;
  shapes.reserve(parameter.bands.size());
  for (const Parameter::Band& band : parameter.bands)
    shapes.push_back({band.name, {band.rows, parameter.cols}});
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

std::set<fs::path> weight_files(const fs::path& folder) {
  const fs::path single = folder / "model.safetensors";
  const fs::path index = folder / "model.safetensors.index.json";
  if (exists(single)) return {single};
  if (!exists(index)) {
    throw NotFound{single.string() + " does not exist" +
                   (exists(folder / "pytorch_model.bin")
                        ? "; pytorch_model.bin is not supported, so save the model again as safetensors"
                        : "")};
  }
  const Json root = JsonField::parse(datasets::read_text(index, most_model_text_bytes), index);
  std::set<fs::path> files;
  for (const auto& [name, file] : JsonField{root, index}["weight_map"].members()) {
    if (file.text().find_first_of(std::string_view{"/\0", 2}) != std::string::npos)
      file.refuse("the name of a file in the same folder");
    files.insert(folder / file.text());
  }
  return files;
}

struct StoredTensor {
  std::shared_ptr<const SafetensorsFile> file;
  std::string name;
};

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

/// By the names that `layout` uses. A model that was saved without its head leaves out their first word.
std::map<std::string, StoredTensor> stored_tensors(const fs::path& folder, const Layout& layout) {
  const Layer& tables = layout.front();
  const std::string prefix = tables.front().name.substr(0, tables.front().name.find('.') + 1);
  const std::string head = "lm_head.weight";
  std::set<std::string> wanted;
  for (NamedShape& tensor : stored_shapes(layout)) wanted.insert(std::move(tensor.name));
  std::map<std::string, StoredTensor> tensors;
  for (const fs::path& path : weight_files(folder)) {
    const auto file = std::make_shared<const SafetensorsFile>(path);
    for (const auto& [name, entry] : file->entries()) {
      if (!is_derived(name)) tensors[wanted.contains(prefix + name) ? prefix + name : name] = {file, name};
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

void read_parameter(const std::map<std::string, StoredTensor>& tensors, const Parameter& parameter,
                    std::size_t first, std::span<float> values) {
  if (parameter.kind == Parameter::Kind::TransposedMatrix) {
    const auto& [file, name] = tensors.at(parameter.name);
    std::vector<float> whole(parameter.size());
    file->read(name, 0, whole);
    std::ranges::copy(std::span<const float>{transposed(whole, parameter.cols, parameter.rows)}.subspan(
                          first, values.size()),
                      values.begin());
    return;
  }
  for (const NamedShape& part : stored_shapes(parameter)) {
    const std::size_t size = element_count(part.shape);
    const std::size_t skipped = std::min(first, size);
    const std::size_t count = std::min(values.size(), size - skipped);
    const auto& [file, name] = tensors.at(part.name);
    if (count != 0) file->read(name, skipped, values.first(count));
    first -= skipped;
    values = values.subspan(count);
  }
}

}  // namespace

ModelFiles ModelFiles::describe(const ModelShape& shape) {
  return {.shape = shape, .texts = {{"config.json", config_of(shape).dump(2) + "\n"}}};
}

ModelFiles ModelFiles::read(const fs::path& folder) {
  if (!is_directory(folder)) throw NotFound{"there is no model folder " + folder.string()};
  if (!exists(folder / "config.json")) {
    std::string hint;
    if (exists(folder / "model/config.json")) hint = "; did you mean " + (folder / "model").string() + "?";
    if (exists(folder / "manifest.json")) hint = "; `troupe checkpoint export` makes one from a checkpoint";
    throw NotFound{folder.string() + " has no config.json, so it is not a model folder" + hint};
  }
  std::map<std::string, std::string> texts;
  const auto keep = [&](const char* name) {
    if (exists(folder / name)) texts[name] = datasets::read_text(folder / name, most_model_text_bytes);
  };
  keep("config.json");
  keep("generation_config.json");
  std::ranges::for_each(tokenizer_files, keep);
  return parse(std::move(texts), folder);
}

ModelFiles ModelFiles::parse(std::map<std::string, std::string> texts, const fs::path& folder) {
  const fs::path file = folder / "config.json";
  Json root = JsonField::parse(texts["config.json"], file);
  const JsonField config{root, file};
  ModelFiles files{.shape = shape_in(config, file), .texts = std::move(texts)};
  if (config.has("eos_token_id")) {
    const JsonField end = config["eos_token_id"];
    for (const std::size_t id : end.json().is_array() ? end.counts() : std::vector{end.count()}) {
      if (id < files.shape.vocabulary) files.end_tokens.push_back(static_cast<std::int32_t>(id));
    }
  }
  files.scores = config.has("architectures") &&
                 root["architectures"].dump().find("ForSequenceClassification") != std::string::npos;
  // Weights are always saved in fp32, whatever they were loaded from.
  if (root.contains("torch_dtype")) root["torch_dtype"] = "float32";
  root["dtype"] = "float32";
  files.texts["config.json"] = root.dump(2) + "\n";
  return files;
}

Layout ModelFiles::layout() const { return scores ? scoring_layout(shape) : model_layout(shape); }

ModelFiles ModelFiles::with_score_head() const {
  std::map<std::string, std::string> changed = texts;
  Json root = JsonField::parse(changed["config.json"], "config.json");
  root["architectures"] = {shape.is_llama() ? "LlamaForSequenceClassification"
                                            : "GPT2ForSequenceClassification"};
  root["id2label"] = {{"0", "score"}};
  root["label2id"] = {{"score", 0}};
  root["pad_token_id"] = nullptr;  // It may be the end token, which transformers would then skip.
  changed["config.json"] = root.dump();
  changed.erase("generation_config.json");
  return parse(std::move(changed), {});
}

std::string ModelFiles::tokenizer() const {
  return texts.contains("tokenizer.json") ? texts.at("tokenizer.json") : "";
}

void ModelFiles::set_tokenizer(std::string json) {
  for (const char* name : tokenizer_files) texts.erase(name);
  texts["tokenizer.json"] = std::move(json);
  texts["tokenizer_config.json"] = "{\"tokenizer_class\": \"PreTrainedTokenizerFast\"}\n";
}

ParameterSource open_weights(const fs::path& folder, const Layout& layout) {
  std::map<std::string, StoredTensor> unused = stored_tensors(folder, layout);
  std::map<std::string, StoredTensor> used;
  for (const NamedShape& wanted : stored_shapes(layout)) {
    auto stored = unused.extract(wanted.name);
    if (!stored) throw InvalidData{fmt::format("the weights in {} lack {}", folder.string(), wanted.name)};
    const auto& [file, name] = stored.mapped();
    if (const auto& shape = file->entries().at(name).shape; shape != wanted.shape) {
      throw InvalidData{fmt::format("{}: {} has the shape [{}], but config.json calls for [{}]",
                                    file->path().string(), name, fmt::join(shape, ", "),
                                    fmt::join(wanted.shape, ", "))};
    }
    file->read(name, 0, {});  // Checks its type and size now.
    used.insert(std::move(stored));
  }
  if (!unused.empty()) {
    const auto& [file, name] = unused.begin()->second;
    throw InvalidData{
        fmt::format("{} holds {}, which the model in config.json does not use", file->path().string(), name)};
  }
  return std::bind_front(read_parameter, std::move(used));
}

void save_model(const fs::path& folder, const ModelFiles& files, const ParameterSource& weights) {
  PendingFolder pending{folder};
  for (const auto& [name, text] : files.texts) write_atomically(pending.path() / name, text);

  const Layout layout = files.layout();
  OutputFile file{pending.path() / "model.safetensors"};
  file.write(safetensors_header(stored_shapes(layout), {{"format", "pt"}}));
  for (const Layer& layer : layout) {
    for (const Parameter& parameter : layer) {
      std::vector<float> values(parameter.size());
      weights(parameter, 0, values);
      if (parameter.kind == Parameter::Kind::TransposedMatrix)
        values = transposed(values, parameter.rows, parameter.cols);
      file.write(std::as_bytes(std::span{values}));
    }
  }
  file.sync();
  pending.publish();
}

}  // namespace troupe::train
