#pragma once

#include "trainer/model_group.hpp"

#include <optional>
#include <span>
#include <string>
#include <vector>

namespace troupe::train {

struct TrainingStep {
  std::uint64_t number = 0;    ///< From 1.
  std::uint64_t position = 0;  ///< How many items of the data earlier steps took.
  double learning_rate = 0;
  bool is_last = false;

  MSGPACK_DEFINE(number, position, learning_rate, is_last)
};

struct Workload {
  std::vector<ModelPlan> models;  ///< Each gets a gang. The first is the run's result.
  std::uint64_t items = 0;        ///< In an epoch.
};

/// The validation metric by which checkpoints are compared.
struct ValidationMetric {
  std::string name = "validation_loss";
  bool higher_is_better = false;
  std::string data;  ///< Describes the validation data. Values from other data are not compared.
};

/// What a Trainer runs: how to take a step, and how to validate. Its methods are called on the driver, in
/// this order. After a restart, they are called again from `prepare` on.
class Algorithm {
 public:
  Algorithm() = default;
  Algorithm(const Algorithm&) = delete;
  Algorithm& operator=(const Algorithm&) = delete;
  virtual ~Algorithm() = default;

  [[nodiscard]] virtual std::size_t count_models() const { return 1; }
  /// How many processes share each of the workers' GPUs.
  [[nodiscard]] virtual std::size_t count_gpu_users() const { return count_models(); }

  /// Before any worker starts. Throws unless the run can start afresh, or go on from `saved`, which is at
  /// `path`.
  virtual void check_start(const std::optional<RunRecord>& saved, const std::string& path) = 0;
  /// Reads the data for the first model's gang.
  [[nodiscard]] virtual Workload prepare(const Gang& gang, const std::optional<RunRecord>& saved) = 0;
  /// What is trained on, such as "1200 rows".
  [[nodiscard]] virtual std::string describe_data() const = 0;
  /// The models are loaded, and stay until the next `prepare`.
  virtual void start(std::span<const ModelGroup> groups, const RunRecord& done) = 0;

  /// Gives at least `loss`, `grad_norm` and the number of `tokens` in the batch.
  [[nodiscard]] virtual Metrics step(const TrainingStep& step) = 0;
  /// Nothing if there is no validation data.
  [[nodiscard]] virtual Metrics validate() = 0;
  [[nodiscard]] virtual ValidationMetric validation_metric() const = 0;
  /// Says that the weights that were just validated will be the run's result, unless later ones replace them.
  virtual void keep_validation() {}
  /// Adds what a resumed run needs, or must have in common with this one.
  virtual void describe(RunRecord& record) const = 0;
  /// Ends any actors of its own. It is called when the steps end or fail.
  virtual void release_workers() {}
};

}  // namespace troupe::train
