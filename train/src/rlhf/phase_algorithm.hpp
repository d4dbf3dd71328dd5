#pragma once

#include "rlhf/phase_runner.hpp"
#include "rlhf/preferences.hpp"
#include "trainer/trainer.hpp"

#include <troupe/datasets/sequences.hpp>

#include <map>
#include <string>
#include <vector>

namespace troupe::train::rlhf {

/// What a phase is run with.
struct PhaseInputs {
  const Context& context;
  const Config& config;
  const Options& options;
  Phase phase;
  const Preferences& rows;  ///< Its part of the training rows.
  const Preferences& held_out;
  const Notify& notify;

  /// The phase's callbacks as a Trainer's. The user gets the `headline` metrics at each tenth of the run, and
  /// after each validation. This must outlive the result.
  [[nodiscard]] RunOptions run_options(std::vector<std::string> headline) const;
};

/// What the reward model's and PPO's algorithms share: they take shuffled items that the driver holds.
class PhaseAlgorithm : public Algorithm {
 public:
  /// What a resumed run must share with its checkpoint, by the name that a message gives it.
  using Fingerprints = std::map<std::string, std::string>;

  PhaseAlgorithm(const PhaseInputs& inputs, Workload work, Fingerprints fingerprints);

  [[nodiscard]] std::size_t count_models() const override { return work_.models.size(); }
  void check_start(const std::optional<RunRecord>& saved, const std::string& path) override;
  [[nodiscard]] Workload prepare(const Gang& /*gang*/, const std::optional<RunRecord>& /*saved*/) override {
    return work_;
  }
  [[nodiscard]] std::string describe_data() const override;
  void start(std::span<const ModelGroup> groups, const RunRecord& done) override;
  [[nodiscard]] Criterion criterion() const override {
    return {.data = std::to_string(inputs_.held_out.size()) + " rows"};
  }
  void describe(RunRecord& record) const override;

 protected:
  [[nodiscard]] const PhaseInputs& inputs() const { return inputs_; }
  /// In the order of the workload's models.
  [[nodiscard]] const ModelGroup& model(std::size_t index) const { return groups_[index]; }
  [[nodiscard]] std::vector<std::size_t> items_of(const TrainingStep& step) const;

 private:
  const PhaseInputs& inputs_;
  Workload work_;
  Fingerprints fingerprints_;
  datasets::SequenceOrder order_;
  std::span<const ModelGroup> groups_;
};

}  // namespace troupe::train::rlhf
