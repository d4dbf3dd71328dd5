#pragma once

#include "rlhf/phase_runner.hpp"
#include "rlhf/preferences.hpp"
#include "rlhf/row_algorithm.hpp"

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

/// What the reward model's and PPO's algorithms share.
class PhaseAlgorithm : public RowAlgorithm {
 public:
  PhaseAlgorithm(const PhaseInputs& inputs, Workload work, Fingerprints fingerprints);

 protected:
  [[nodiscard]] const PhaseInputs& inputs() const { return inputs_; }

 private:
  const PhaseInputs& inputs_;
};

}  // namespace troupe::train::rlhf
