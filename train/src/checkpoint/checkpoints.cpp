#include <troupe/runtime/error.hpp>
#include <troupe/train/checkpoint.hpp>

#include "checkpoint/checkpoint_files.hpp"
#include "checkpoint/retention.hpp"
#include "files/paths.hpp"
#include "zero/host_collective.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <charconv>

namespace troupe::train {
namespace {

constexpr std::string_view checkpoint_prefix = "step-";

using SealText = std::array<char, sizeof(ShardSeal)>;

bool has_manifest(const std::filesystem::path& checkpoint) {
  return path_exists(checkpoint / Manifest::file_name);
}

/// Something in an unfinished checkpoint's folder that no save can have left there.
std::optional<std::filesystem::path> foreign_file_in(const std::filesystem::path& checkpoint) {
  if (has_manifest(checkpoint)) return std::nullopt;
  for (const auto& [name, is_folder] : entries_of_folder(checkpoint)) {
    if (name.find("shard-") == std::string::npos && name.find(Manifest::file_name) == std::string::npos)
      return checkpoint / name;
  }
  return std::nullopt;
}

void remove_checkpoint(const std::filesystem::path& checkpoint) {
  if (foreign_file_in(checkpoint)) return;
  remove_path(checkpoint / Manifest::file_name);  // First, for CHECKPOINT-1.
  remove_path(checkpoint);
}

/// Of complete and unfinished checkpoints.
std::vector<std::uint64_t> steps_from_newest(const Checkpoints& checkpoints) {
  std::vector<std::uint64_t> steps;
  for (const auto& [name, is_folder] : entries_of_folder(checkpoints.folder())) {
    std::uint64_t step = 0;
    if (name.starts_with(checkpoint_prefix))
      std::from_chars(name.data() + checkpoint_prefix.size(), name.data() + name.size(), step);
    if (step != 0 && name == checkpoints.path_of(step).filename() && is_folder) steps.push_back(step);
  }
  std::ranges::sort(steps, std::greater{});
  return steps;
}

/// Every rank's seal. Having them shows that every shard is on disk.
std::vector<ShardSeal> gather_seals(HostCollective& ranks, const ShardSeal& own) {
  auto letters = std::bit_cast<SealText>(own);
  const std::vector<std::string> texts = ranks.gather({letters.data(), letters.size()});
  std::vector<ShardSeal> seals(texts.size());
  std::ranges::transform(texts, seals.begin(), [&](const std::string& text) {
    text.copy(letters.data(), letters.size());
    return std::bit_cast<ShardSeal>(letters);
  });
  return seals;
}

Layout saved_layout_of(const ShardedOptimizer& optimizer) {
  if (optimizer.options().tensor_group != nullptr)
    throw Unsupported{"`Checkpoints` cannot save or restore an optimizer that has a `tensor_group`"};
  return trained_part(optimizer.layout());
}

}  // namespace

Checkpoints::Checkpoints(const std::filesystem::path& folder, std::size_t keep) : keep_{keep} {
  if (folder.empty()) throw InvalidArgument{"no folder is named for checkpoints"};
  if (keep == 0) throw InvalidArgument{"the number of checkpoints to keep is 0; it must be at least 1"};
  folder_ = full_path(folder);
}

std::filesystem::path Checkpoints::path_of(std::uint64_t step) const {
  return folder_ / fmt::format("{}{}", checkpoint_prefix, step);
}

bool Checkpoints::any() const { return !steps_from_newest(*this).empty(); }

std::optional<std::uint64_t> Checkpoints::newest() const {
  for (const std::uint64_t step : steps_from_newest(*this)) {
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
  for (const std::uint64_t step : steps_from_newest(*this)) {
    if (const auto file = foreign_file_in(path_of(step))) {
      throw AlreadyExists{file->string() + " is not Troupe's, and is in a checkpoint's place; move it, or " +
                          "choose another folder"};
    }
  }
}

void Checkpoints::discard_after(std::uint64_t step) const {
  for (const std::uint64_t later : steps_from_newest(*this)) {
    if (later > step) remove_checkpoint(path_of(later));
  }
}

bool has_any_before(const Checkpoints& checkpoints, std::uint64_t step) {
  return std::ranges::any_of(steps_from_newest(checkpoints), [&](std::uint64_t earlier) {
    return earlier < step && has_manifest(checkpoints.path_of(earlier));
  });
}

void keep_newest_up_to(const Checkpoints& checkpoints, std::uint64_t step, std::size_t keep,
                       std::optional<std::uint64_t> also) {
  std::size_t kept = 0;
  for (const std::uint64_t earlier : steps_from_newest(checkpoints)) {
    if (earlier > step) continue;
    if (kept < keep && has_manifest(checkpoints.path_of(earlier))) {
      ++kept;
    } else if (earlier != also) {
      remove_checkpoint(checkpoints.path_of(earlier));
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
  HostCollective ranks{optimizer.device(), optimizer.collective()};
  const Layout layout = saved_layout_of(optimizer);
  const CheckpointWriter writer{path_of(record.step), layout, optimizer.collective().world()};
  const StateSource state = finite_only(record.step, std::bind_front(&ShardedOptimizer::read, &optimizer));
  const std::vector<ShardSeal> seals = gather_seals(ranks, writer.write_shard(rank, record.step, state));
  if (rank.value == 0) {
    writer.write_manifest(record, seals);
    keep_newest_up_to(*this, UINT64_MAX, keep_);
  }
  ranks.barrier();
}

std::optional<RunRecord> Checkpoints::restore(ShardedOptimizer& optimizer) const {
  const compute::Collective& group = optimizer.collective();
  HostCollective ranks{optimizer.device(), optimizer.collective()};
  const std::uint64_t step = std::stoull(ranks.gather(std::to_string(newest().value_or(0))).front());
  if (step == 0) return std::nullopt;
  RunRecord record = record_of(step);
  CheckpointReader reader{path_of(step)};
  reader.require_layout(saved_layout_of(optimizer));
  reader.verify(group.rank(), group.world());
  ranks.barrier();
  for (const State state : saved_states) optimizer.load_trained(state, reader.source(state));
  return record;
}

}  // namespace troupe::train
