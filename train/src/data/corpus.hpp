#pragma once

#include <troupe/train/config.hpp>

#include "data/samples.hpp"
#include "files/hugging_face.hpp"
#include "trainer/run_folder.hpp"

#include <optional>
#include <set>
#include <string>
#include <vector>

namespace troupe::train {

/// Gives `model` the tokenizer that `data.tokenizer` asks for, and returns what messages call it.
std::string settle_tokenizer(const std::string& asked, ModelFiles& model);

/// A run's training and validation files, and the tokenizer for those that are text.
class Corpus {
 public:
  /// Finds the files and checks the tokenizer and the chat format, which become `model`'s if they are not
  /// already. The `output` of the run is left out, where it lies among the data. `notify` is told which
  /// chat format was found and, once each, what the files hold that is not trained on.
  Corpus(const Context& context, const DataConfig& data, ModelFiles& model, const RunFolder& output,
         std::function<void(const std::string&)> notify);

  /// Whether the rows are conversations or lists of token ids, and not running text.
  [[nodiscard]] bool has_conversations() const { return chat_.has_value(); }

  /// Each reads its files, for ranks on the `consumers`' nodes. There is at least one sequence, unless no
  /// validation files were named.
  [[nodiscard]] Samples read_train(const std::vector<NodeId>& consumers) const;
  [[nodiscard]] Samples read_validation(const std::vector<NodeId>& consumers) const;

 private:
  [[nodiscard]] ChatStyle settle_chat_format(const DataConfig& data, const Tokenizer& tokenizer,
                                             ModelFiles& model) const;
  void report(std::string_view key, const RowWarnings& warnings) const;
  [[nodiscard]] Samples read(std::string_view key, const std::vector<std::string>& files,
                             const std::vector<NodeId>& consumers) const;
  [[nodiscard]] datasets::Tokens read_text(std::string_view key, const std::vector<std::string>& files,
                                           const std::vector<NodeId>& consumers) const;
  [[nodiscard]] Examples read_conversations(std::string_view key, ExampleOptions options,
                                            const std::vector<std::string>& files,
                                            const std::vector<NodeId>& consumers) const;

  const Context& context_;
  std::function<void(const std::string&)> notify_;
  std::vector<std::string> train_;
  std::vector<std::string> validation_;
  std::size_t sequence_length_;
  datasets::TokenOptions options_;
  std::optional<ExampleOptions> chat_;
  std::string tokenizer_name_;
  std::optional<Future<std::string>> tokenizer_json_;  ///< Token files need none.
  bool tokenizer_may_drop_ = false;
  // A run reads its files again after each restart.
  mutable std::set<std::string> reported_;
  mutable bool reported_drop_ = false;
};

}  // namespace troupe::train
