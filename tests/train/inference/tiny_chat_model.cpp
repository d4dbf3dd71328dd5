#include "train/inference/tiny_chat_model.hpp"

#include "train/text/chat_model.hpp"
#include "train/tiny_run.hpp"

namespace troupe::testing {

std::filesystem::path save_tiny_chat_model(const std::filesystem::path& folder, std::size_t context) {
  train::ChatModel model{{"<|im_start|>", "<|im_end|>"}};
  const std::string tokenizer = model.files.tokenizer();
  model.files = train::ModelFiles::describe({.layers = 2,
                                             .heads = 4,
                                             .width = 24,
                                             .context = context,
                                             .vocabulary = 258,
                                             .inner_width = 37,
                                             .architecture = train::Architecture::Llama,
                                             .kv_heads = 2,
                                             .tied_head = false});
  model.files.set_tokenizer(tokenizer);
  static_cast<void>(model.adopt(train::ChatFormat::ChatMl));
  train::save_model(folder, model.files, tiny_weights());
  return folder;
}

std::filesystem::path save_tiny_adapter(const std::filesystem::path& folder,
                                        const std::filesystem::path& base, std::size_t rank,
                                        const char* target) {
  train::ModelFiles files = train::ModelFiles::read(base);
  files.set_adapter({.rank = rank, .alpha = 7, .targets = {"v_proj", target}, .base_model = base});
  train::save_model(folder, files, tiny_weights());
  return folder;
}

}  // namespace troupe::testing
