#include <troupe/runtime/error.hpp>
#include <troupe/train/checkpoint.hpp>

#include "checkpoint/checkpoint_files.hpp"
#include "checkpoint/spare.hpp"
#include "zero/host_exchange.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>

namespace troupe::train {
namespace {

constexpr std::string_view checkpoint_prefix = "step-";

using SealText = std::array<char, sizeof(ShardSeal)>;

bool has_manifest(const std::filesystem::path& checkpoint) {
  return exists(checkpoint / Manifest::file_name);
}

/// Something in an unfinished checkpoint's folder that no save can have left there.
std::optional<std::filesystem::path> foreign_file_in(const std::filesystem::path& checkpoint) {
  if (has_manifest(checkpoint)) return std::nullopt;
  for (const auto& entry : std::filesystem::directory_iterator{checkpoint}) {
    const std::string name = entry.path().filename();
    if (name.find("shard-") == std::string::npos && name.find(Manifest::file_name) == std::string::npos)
      return entry.path();
  }
  return std::nullopt;
}

void remove_checkpoint(const std::filesystem::path& checkpoint) {
  if (foreign_file_in(checkpoint)) return;
  remove(checkpoint / Manifest::file_name);  // First, for CHECKPOINT-1.
  remove_all(checkpoint);
}

/// Of complete and unfinished checkpoints, in no order.
std::vector<std::uint64_t> steps_in(const Checkpoints& checkpoints) {
  std::vector<std::uint64_t> steps;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator{checkpoints.folder(), absent}) {
    const std::string name = entry.path().filename();
    std::uint64_t step = 0;
    if (name.starts_with(checkpoint_prefix))
      std::from_chars(name.data() + checkpoint_prefix.size(), name.data() + name.size(), step);
    if (step != 0 && name == checkpoints.path_of(step).filename() && entry.is_directory())
      steps.push_back(step);
  }
  return steps;
}

/// Every rank's seal. Having them shows that every shard is on disk.
std::vector<ShardSeal> gather_seals(HostExchange& ranks, const ShardSeal& own) {
  auto letters = std::bit_cast<SealText>(own);
  const std::vector<std::string> texts = ranks.gather({letters.data(), letters.size()});
  std::vector<ShardSeal> seals(texts.size());
  std::ranges::transform(texts, seals.begin(), [&](const std::string& text) {
    text.copy(letters.data(), letters.size());
    return std::bit_cast<ShardSeal>(letters);
  });
  return seals;
}

}  // namespace

Checkpoints::Checkpoints(const std::filesystem::path& folder, std::size_t keep) : keep_{keep} {
  if (folder.empty()) throw InvalidArgument{"no folder is named for checkpoints"};
  if (keep == 0) throw InvalidArgument{"the number of checkpoints to keep is 0; it must be at least 1"};
  folder_ = absolute(folder);
}

std::filesystem::path Checkpoints::path_of(std::uint64_t step) const {
  return folder_ / fmt::format("{}{}", checkpoint_prefix, step);
}

std::vector<std::uint64_t> Checkpoints::steps_from_newest() const {
  std::vector<std::uint64_t> steps = steps_in(*this);
  std::ranges::sort(steps, std::greater{});
  return steps;
}

bool Checkpoints::any() const { return !steps_from_newest().empty(); }

std::optional<std::uint64_t> Checkpoints::newest() const {
  for (const std::uint64_t step : steps_from_newest()) {
    if (has_manifest(path_of(step))) return step;
  }
  return std::nullopt;
}

RunRecord Checkpoints::record_of(std::uint64_t step) const {
  RunRecord record = Manifest::read(path_of(step)).run;
  if (record.step != step)
    throw InvalidData{fmt::format("{} holds step {}", path_of(step).string(), record.step)};
  return record;
}

void Checkpoints::require_own() const {
  for (const std::uint64_t step : steps_from_newest()) {
    if (const auto file = foreign_file_in(path_of(step))) {
      throw AlreadyExists{file->string() + " is not Troupe's, and is in a checkpoint's place; move it, or " +
                          "choose another folder"};
    }
  }
}

void Checkpoints::discard_after(std::uint64_t step) const {
  for (const std::uint64_t later : steps_from_newest()) {
    if (later > step) remove_checkpoint(path_of(later));
  }
}

bool has_any_before(const Checkpoints& checkpoints, std::uint64_t step) {
  return std::ranges::any_of(steps_in(checkpoints), [&](std::uint64_t earlier) {
    return earlier < step && has_manifest(checkpoints.path_of(earlier));
  });
}

void discard_before(const Checkpoints& checkpoints, std::uint64_t step) {
  for (const std::uint64_t earlier : steps_in(checkpoints)) {
    if (earlier < step) remove_checkpoint(checkpoints.path_of(earlier));
  }
}

void Checkpoints::keep_newest() const {
  std::size_t kept = 0;
  for (const std::uint64_t step : steps_from_newest()) {
    if (kept < keep_ && has_manifest(path_of(step))) {
      ++kept;
    } else {
      remove_checkpoint(path_of(step));
    }
  }
}

void Checkpoints::save(ShardedOptimizer& optimizer, const RunRecord& record) const {
  if (record.step == 0) throw InvalidArgument{"a checkpoint's `step` is 0; steps count from 1"};
  if (const std::uint64_t last = newest().value_or(0); last >= record.step) {
    throw AlreadyExists{
        fmt::format("cannot save step {}, because {} is there; restore it, or choose another folder",
                    record.step, path_of(last).string())};
  }
  require_own();
  const compute::Rank rank = optimizer.collective().rank();
  HostExchange ranks{optimizer.device(), optimizer.collective()};
  const CheckpointWriter writer{path_of(record.step), optimizer.layout(), optimizer.collective().world()};
  const auto finite_state = [&](State state, const Parameter& parameter, std::size_t first,
                                std::span<float> values) {
    optimizer.read(state, parameter, first, values);
    if (std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) return;
    throw InvalidData{
        fmt::format("training diverged at step {}: the state of {} is not finite, so it is not saved. "
                    "Earlier checkpoints are kept",
                    record.step, parameter.name)};
  };
  const std::vector<ShardSeal> seals =
      gather_seals(ranks, writer.write_shard(rank, record.step, finite_state));
  if (rank.value == 0) {
    writer.write_manifest(record, seals);
    keep_newest();
  }
  ranks.meet();
}

std::optional<RunRecord> Checkpoints::restore(ShardedOptimizer& optimizer) const {
  const compute::Collective& group = optimizer.collective();
  HostExchange ranks{optimizer.device(), optimizer.collective()};
  const std::uint64_t step = std::stoull(ranks.gather(std::to_string(newest().value_or(0))).front());
  if (step == 0) return std::nullopt;
  RunRecord record = record_of(step);
  CheckpointReader reader{path_of(step)};
  reader.require_layout(optimizer.layout());
  reader.verify(group.rank(), group.world());
  ranks.meet();
  for (const State state : saved_states) optimizer.load(state, reader.source(state));
  return record;
}

}  // namespace troupe::train
