#include "hub/wanted_files.hpp"

#include <troupe/datasets/text.hpp>

#include "files/hugging_face.hpp"
#include "files/json.hpp"
#include "hub/names.hpp"

#include <set>

namespace troupe::train::hub {

std::vector<std::string> choose_weights(const std::function<bool(const std::string&)>& has) {
  std::vector<std::string> files;
  if (has("config.json") && has("model.safetensors")) {
    files.emplace_back("model.safetensors");
  } else if (has("config.json") && has(weight_index)) {
    files.emplace_back(weight_index);
  }
  if (has("adapter_config.json") && has("adapter_model.safetensors"))
    files.emplace_back("adapter_model.safetensors");
  return files;
}

std::vector<std::string> shards_in(const std::filesystem::path& index) {
  const Json root = JsonField::parse(datasets::read_text(index, most_model_text_bytes), index);
  const JsonField tensors = JsonField{root, index}["weight_map"];
  std::set<std::string> shards;
  for (const auto& [tensor, file] : tensors.members()) {
    if (!is_plain_file_name(file.text()) || !file.text().ends_with(".safetensors"))
      file.refuse("the name of a safetensors file in the same folder, of up to 200 bytes");
    shards.insert(file.text());
  }
  if (shards.empty()) tensors.refuse("an object that lists the model's tensors");
  return {shards.begin(), shards.end()};
}

}  // namespace troupe::train::hub
