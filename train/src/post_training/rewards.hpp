#pragma once

#include <troupe/train/grpo.hpp>

namespace troupe::train::grpo {

/// The rewards of a config that read text: built-in ones, registered functions and the command.
class TextRewards {
 public:
  /// All three must outlive this. Throws InvalidArgument for a name that is unknown, or a function that is
  /// unused.
  TextRewards(const Context& context, const Config& config, const RewardFunctions& functions);

  [[nodiscard]] bool has_built_in() const { return config_.reward.size() > functions_.size(); }
  /// Throws InvalidData if a built-in reward cannot be computed for this row.
  void check_row(const std::string& row) const;
  /// For each reward, by its name, a finite number for each input. An Error names the reward that failed.
  [[nodiscard]] std::map<std::string, std::vector<double>> score(
      const std::vector<RewardInput>& inputs) const;

 private:
  [[nodiscard]] std::vector<double> score_by_name(const std::string& name,
                                                  const std::vector<RewardInput>& inputs) const;

  const Context& context_;
  const Config& config_;
  const RewardFunctions& functions_;
};

}  // namespace troupe::train::grpo
