#pragma once

// What the reward and PPO phases share: steps over shuffled items, metrics, checkpoints and restarts.

#include "rlhf/model_group.hpp"
#include "rlhf/phase_runner.hpp"
#include "rlhf/preferences.hpp"

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace troupe::train::rlhf {

/// What a phase is run with.
struct Session {
  const Context& context;
  const Config& config;
  const Options& options;
  Phase phase;
  const Preferences& rows;  ///< Its part of the training rows.
  const Preferences& held_out;
  const Notify& notify;
};

struct CourseStep {
  std::uint64_t number = 0;          ///< From 1.
  std::uint64_t position = 0;        ///< How many items earlier steps took.
  std::vector<std::size_t> items;    ///< Those of this step.
  std::uint64_t updates_before = 0;  ///< Of each optimizer.
  double learning_rate = 0;
};

/// A phase's models, for as long as their actors live.
class Learner {
 public:
  Learner() = default;
  Learner(const Learner&) = delete;
  Learner& operator=(const Learner&) = delete;
  virtual ~Learner() = default;

  /// Gives at least `loss`, and the number of `tokens` in the batch.
  virtual Metrics learn(const CourseStep& step) = 0;
  /// On the held-out rows, after the last step.
  virtual Metrics validate() = 0;
};

struct Course {
  /// Each gets a group of actors. The first is the phase's result, and is trained in the phase's own folder.
  std::vector<ModelPlan> models;
  std::size_t items = 0;  ///< In an epoch.
  std::size_t updates_per_step = 1;
  /// What a resumed run must share with its checkpoint, by the name that a message gives it.
  std::map<std::string, std::string> fingerprints;
  std::vector<std::string> headline;  ///< The metrics that the log and the user get now and then.
  /// Gets the groups, in the order of `models`, at the start and after each restart.
  std::function<std::unique_ptr<Learner>(std::span<const ModelGroup>)> start;
};

/// Takes the steps that are left, and saves the first model in the phase's folder.
void run_course(const Session& session, const Course& course);

}  // namespace troupe::train::rlhf
