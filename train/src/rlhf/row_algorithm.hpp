#pragma once

#include <troupe/datasets/sequences.hpp>

#include "trainer/trainer.hpp"

#include <map>
#include <string>
#include <vector>

namespace troupe::train::rlhf {

struct RowOrder {
  bool shuffle = true;
  std::uint64_t seed = 0;
  std::size_t batch = 0;
  std::size_t held_out = 0;    ///< How many validation rows there are.
  std::string restart_advice;  ///< A sentence on how to start again, for a run that cannot resume.
};

/// The checkpoint's note of how many updates the optimizer has made, for steps that make several.
inline constexpr const char* updates_note = "updates";
/// 0 before the first step. Throws InvalidData, naming the checkpoint, if the note is missing or damaged.
std::uint64_t updates_in(const RunRecord& record, const std::string& path = {});

/// An algorithm whose whole dataset is in the driver's memory. It samples each batch from there.
class RowAlgorithm : public Algorithm {
 public:
  /// What a resumed run must share with its checkpoint, by the name that a message gives it.
  using Fingerprints = std::map<std::string, std::string>;

  RowAlgorithm(RowOrder rows, Workload work, Fingerprints fingerprints);

  [[nodiscard]] std::size_t count_models() const override { return work_.models.size(); }
  void check_start(const std::optional<RunRecord>& saved, const std::string& path) override;
  [[nodiscard]] Workload prepare(const Gang& /*gang*/, const std::optional<RunRecord>& /*saved*/) override {
    return work_;
  }
  [[nodiscard]] std::string describe_data() const override;
  void start(std::span<const ModelGroup> groups, const RunRecord& done) override;
  [[nodiscard]] ValidationMetric validation_metric() const override {
    return {.data = std::to_string(rows_.held_out) + " rows"};
  }
  void describe(RunRecord& record) const override;

 protected:
  /// In the order of the workload's models.
  [[nodiscard]] const ModelGroup& model(std::size_t index) const { return groups_[index]; }
  [[nodiscard]] std::span<const ModelGroup> groups() const { return groups_; }
  /// The batch that begins after `position` items.
  [[nodiscard]] std::vector<std::size_t> items_at(std::uint64_t position) const;

 private:
  RowOrder rows_;
  Workload work_;
  Fingerprints fingerprints_;
  datasets::SequenceOrder order_;
  std::span<const ModelGroup> groups_;
};

}  // namespace troupe::train::rlhf
