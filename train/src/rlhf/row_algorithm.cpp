#include "rlhf/row_algorithm.hpp"

#include "rlhf/sequence_calls.hpp"
#include "trainer/checkpoint_notes.hpp"
#include "trainer/run_notices.hpp"

#include <fmt/core.h>

namespace troupe::train::rlhf {

std::uint64_t updates_in(const RunRecord& record, const std::string& path) {
  if (record.step == 0) return 0;
  const std::optional<std::uint64_t> updates = number_in_note<std::uint64_t>(record, updates_note, path);
  if (!updates) refuse_note(record, path, updates_note, "is missing");
  return *updates;
}

RowAlgorithm::RowAlgorithm(RowOrder rows, Workload work, Fingerprints fingerprints)
    : rows_{std::move(rows)},
      work_{std::move(work)},
      fingerprints_{std::move(fingerprints)},
      order_{work_.items + 1, {.length = 1, .shuffle = rows_.shuffle, .seed = rows_.seed}} {
  fingerprints_["the order of the rows, which data.shuffle and the seed settle,"] =
      rows_.shuffle ? std::to_string(rows_.seed) : "unshuffled";
}

void RowAlgorithm::check_start(const std::optional<RunRecord>& saved, const std::string& path) {
  if (!saved) return;
  for (const auto& [name, fingerprint] : fingerprints_) {
    if (saved->notes.contains(name) && saved->notes.at(name) == fingerprint) continue;
    throw InvalidArgument{
        fmt::format("cannot resume: {} changed after {} was saved. {}", name, path, rows_.restart_advice)};
  }
}

std::string RowAlgorithm::describe_data() const { return counted(work_.items, "row"); }

void RowAlgorithm::start(std::span<const ModelGroup> groups, const RunRecord& /*done*/) {
  groups_ = groups;
  for (const ModelGroup& group : groups) prepare_for_sequences(group);
}

void RowAlgorithm::describe(RunRecord& record) const {
  for (const auto& [name, fingerprint] : fingerprints_) record.notes[name] = fingerprint;
  record.data.shuffle = rows_.shuffle;
  record.data.seed = rows_.seed;
}

std::vector<std::size_t> RowAlgorithm::items_at(std::uint64_t position) const {
  std::vector<std::size_t> items(rows_.batch);
  for (std::size_t index = 0; index < items.size(); ++index) items[index] = order_.at(position + index);
  return items;
}

}  // namespace troupe::train::rlhf
