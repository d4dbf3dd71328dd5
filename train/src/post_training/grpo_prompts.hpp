#pragma once

#include "chat/message_parser.hpp"
#include "post_training/policy.hpp"
#include "post_training/rewards.hpp"

namespace troupe::train::grpo {

struct Prompt {
  std::vector<std::int32_t> tokens;
  std::string text;  ///< As RewardInput has these two.
  std::string row;
};

/// Reads the prompts of one key. An Error names the first bad row.
class PromptReader {
 public:
  /// A prompt and its longest completion must fit `length`. All must outlive this.
  PromptReader(const Config& config, const Policy& policy, const TextRewards& rewards, std::size_t length)
      : config_{config}, policy_{policy}, rewards_{rewards}, length_{length} {}

  /// Truncating a prompt would change what it asks, so one that is too long is left out, with a notice.
  [[nodiscard]] std::vector<Prompt> read(const Context& context, std::string_view key,
                                         const std::vector<std::string>& entries, const Trainer& trainer);

 private:
  void read_file(const Context& context, const std::string& file);
  void add_row(const TextField& messages, const TextField& prompt, std::string row);

  const Config& config_;
  const Policy& policy_;
  const TextRewards& rewards_;
  std::size_t length_;
  std::vector<Prompt> prompts_;
  std::size_t too_long_ = 0;
  std::set<std::string> warnings_;
};

[[nodiscard]] std::string fingerprint_of(std::span<const Prompt> prompts);

}  // namespace troupe::train::grpo
