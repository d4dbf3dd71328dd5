#include "trainer/checkpoint_manager.hpp"

#include "checkpoint/retention.hpp"
#include "trainer/checkpoint_notes.hpp"

#include <fmt/core.h>

#include <thread>

namespace troupe::train {
namespace {

constexpr const char* best_step_note = "best_step";
constexpr const char* best_value_note = "best_value";
constexpr const char* best_data_note = "best_data";

}  // namespace

void check_notes_of_best(const RunRecord& record, const std::string& path) {
  number_in_note<std::uint64_t>(record, best_step_note, path);
  number_in_note<double>(record, best_value_note, path);
}

std::optional<std::uint64_t> best_step_of(const RunRecord& record) {
  return number_in_note<std::uint64_t>(record, best_step_note);
}

bool has_comparable_best(const RunRecord& record, const ValidationMetric& validation_metric) {
  return record.notes.contains(best_data_note) && record.notes.at(best_data_note) == validation_metric.data;
}

bool note_if_best(RunRecord& record, const ValidationMetric& validation_metric, const Metrics& metrics) {
  if (!metrics.contains(validation_metric.name)) return false;
  const double value = metrics.at(validation_metric.name);
  const std::optional<double> best = number_in_note<double>(record, best_value_note);
  if (best && (validation_metric.higher_is_better ? value <= *best : value >= *best)) return false;
  record.notes[best_step_note] = std::to_string(record.step);
  record.notes[best_value_note] = fmt::format("{}", value);
  record.notes[best_data_note] = validation_metric.data;
  return true;
}

void forget_best(RunRecord& record) {
  record.notes.erase(best_step_note);
  record.notes.erase(best_value_note);
  record.notes.erase(best_data_note);
}

CheckpointManager::CheckpointManager(std::span<const ModelGroup> groups, const RunConfig& run,
                                     RunRecord newest)
    : keep_{run.keep_checkpoints}, newest_{std::move(newest)} {
  for (const ModelGroup& group : groups) {
    if (group.plan().is_trained()) trained_.push_back(&group);
  }
}

void CheckpointManager::save(const RunRecord& record, std::optional<std::chrono::duration<double>> max_wait) {
  finish();
  for (const ModelGroup* group : trained_) {
    const Checkpoints checkpoints{group->plan().checkpoints};
    checkpoints.require_own();
    group->begin_save(record.step, max_wait.has_value());
  }
  pending_ = record;
  unfinished_models_ = trained_.size();
  if (!max_wait) {
    finish();
    return;
  }
  const auto deadline = std::chrono::steady_clock::now() + *max_wait;
  while (pending_ && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(*max_wait / 20);
    complete(false);
  }
}

void CheckpointManager::finish() { complete(true); }

void CheckpointManager::complete(bool wait) {
  if (!pending_) return;
  for (; unfinished_models_ > 0; --unfinished_models_) {
    if (!trained_[unfinished_models_ - 1]->finish_save(*pending_, wait)) return;
  }
  newest_ = *std::exchange(pending_, std::nullopt);
  has_spare_ = true;
  remove_old(std::max<std::size_t>(keep_, 2));
}

void CheckpointManager::mark_weights_healthy() {
  complete(false);
  if (std::exchange(has_spare_, false) && keep_ == 1) remove_old(1);
}

void CheckpointManager::remove_old(std::size_t keep) const {
  for (const ModelGroup* group : trained_)
    keep_newest_up_to(Checkpoints{group->plan().checkpoints}, newest_.step, keep, best_step_of(newest_));
}

}  // namespace troupe::train
