#include "checkpoint/checkpoint_files.hpp"

#include <troupe/runtime/error.hpp>

#include "files/output_file.hpp"
#include "files/paths.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace troupe::train {
namespace {

/// Shards are read and written this many floats at a time.
constexpr std::size_t shard_buffer_floats = std::size_t{1} << 20U;
constexpr std::size_t most_open_shards = 8;

std::string entry_name(State state, const std::string& tensor) {
  constexpr std::array prefixes{"weights/", "first_moment/", "second_moment/"};
  return prefixes.at(static_cast<std::size_t>(state)) + tensor;
}

std::string shard_file_name(std::size_t rank) { return fmt::format("shard-{}.safetensors", rank); }

std::vector<NamedShape> tensors_of(const Layout& layout) {
  std::vector<NamedShape> tensors;
  for (const Layer& layer : layout) {
    for (const Parameter& parameter : layer) {
      const bool vector = parameter.kind == Parameter::Kind::Vector;
      tensors.push_back({parameter.name,
                         vector ? std::vector{parameter.cols} : std::vector{parameter.rows, parameter.cols}});
    }
  }
  return tensors;
}

}  // namespace

StateSource finite_only(std::uint64_t step, StateSource source) {
  return [step, source = std::move(source)](State state, const Parameter& parameter, std::size_t first,
                                            std::span<float> values) {
    source(state, parameter, first, values);
    if (std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) return;
    throw InvalidData{
        fmt::format("training diverged at step {}: the state of {} is not finite, so it is not saved. "
                    "Earlier checkpoints are kept",
                    step, parameter.name)};
  };
}

CheckpointWriter::CheckpointWriter(std::filesystem::path folder, const Layout& layout,
                                   compute::WorldSize world)
    : folder_{std::move(folder)}, layout_{layout} {
  for (const Layer& layer : layout) flat_layers_.emplace_back(layer, world);
}

std::vector<Piece> CheckpointWriter::pieces_of(compute::Rank rank) const {
  std::vector<Piece> pieces;
  for (const FlatLayer& layer : flat_layers_)
    std::ranges::copy(layer.pieces_of(rank), std::back_inserter(pieces));
  return pieces;
}

ShardSeal CheckpointWriter::write_shard(compute::Rank rank, std::uint64_t step,
                                        const StateSource& source) const {
  const std::vector<Piece> pieces = pieces_of(rank);
  std::vector<NamedShape> entries;
  for (const Piece& piece : pieces) {
    for (const State state : saved_states)
      entries.push_back({entry_name(state, piece.parameter->name), {piece.count}});
  }
  make_folder(folder_);
  // A rank of an earlier gang, cut off but not yet dead, may still be writing to a file of this name.
  std::error_code absent;
  if (!in_object_store(folder_)) remove(folder_ / shard_file_name(rank.value), absent);
  OutputFile file{folder_ / shard_file_name(rank.value)};
  troupe::detail::Sha256 digest;
  ShardSeal seal;
  const auto append = [&](std::span<const std::byte> bytes) {
    file.write(bytes);
    digest.add(bytes);
    seal.bytes += bytes.size();
  };
  // The metadata makes even an empty shard differ from those of other ranks and steps.
  const std::string header =
      safetensors_header(entries, {{"shard", std::to_string(rank.value)}, {"step", std::to_string(step)}});
  append(std::as_bytes(std::span{header}));
  std::vector<float> values;
  for (const Piece& piece : pieces) {
    for (const State state : saved_states) {
      for (std::size_t done = 0; done < piece.count; done += values.size()) {
        values.resize(std::min(shard_buffer_floats, piece.count - done));
        source(state, *piece.parameter, piece.first + done, values);
        append(std::as_bytes(std::span{values}));
      }
    }
  }
  file.sync();
  seal.sha256 = digest.finish();
  return seal;
}

void CheckpointWriter::write_manifest(RunRecord run, std::span<const ShardSeal> seals) const {
  Manifest manifest{.run = std::move(run), .tensors = tensors_of(layout_)};
  for (std::size_t rank = 0; rank < seals.size(); ++rank) {
    ShardRecord& shard = manifest.shards.emplace_back(ShardRecord{shard_file_name(rank), seals[rank]});
    if (!path_exists(folder_ / shard.file)) {
      throw IoError{fmt::format("rank {}'s shard is not in {}; every rank must see the same folder", rank,
                                folder_.string())};
    }
    for (const Piece& piece : pieces_of({rank}))
      shard.ranges.push_back({piece.parameter->name, piece.first, piece.count});
  }
  manifest.write(folder_);
}

CheckpointReader::CheckpointReader(std::filesystem::path folder)
    : folder_{std::move(folder)}, manifest_{Manifest::read(folder_)} {
  const auto refuse = [&](const std::string& tensor) {
    throw InvalidData{fmt::format("{}: the shards do not cover {} exactly once",
                                  (folder_ / Manifest::file_name).string(), tensor)};
  };
  for (const NamedShape& tensor : manifest_.tensors) holders_[tensor.name];
  for (std::size_t shard = 0; shard < manifest_.shards.size(); ++shard) {
    for (const auto& [tensor, first, count] : manifest_.shards[shard].ranges) {
      if (!holders_.contains(tensor) || !holders_[tensor].emplace(first, Holder{count, shard}).second)
        refuse(tensor);
    }
  }
  for (const auto& [tensor, shape] : manifest_.tensors) {
    std::size_t covered = 0;
    for (const auto& [first, holder] : holders_[tensor]) {
      if (first != covered || holder.count == 0 || holder.count > element_count(shape) - covered)
        refuse(tensor);
      covered += holder.count;
    }
    if (covered != element_count(shape)) refuse(tensor);
  }
}

Layout CheckpointReader::layout() const {
  Layer layer;
  for (const auto& [name, shape] : manifest_.tensors) {
    if (shape.empty() || shape.size() > 2) {
      throw InvalidData{fmt::format("{}: {} is neither a vector nor a matrix",
                                    (folder_ / Manifest::file_name).string(), name)};
    }
    const bool vector = shape.size() == 1;
    layer.push_back({name, vector ? Parameter::Kind::Vector : Parameter::Kind::Matrix, vector ? 1 : shape[0],
                     shape.back()});
  }
  return {layer};
}

void CheckpointReader::verify(compute::Rank rank, compute::WorldSize world) const {
  for (std::size_t shard = rank.value; shard < manifest_.shards.size(); shard += world.value) {
    const auto& [name, seal, ranges] = manifest_.shards[shard];
    const std::filesystem::path path = folder_ / name;
    if (!path_exists(path)) throw InvalidData{fmt::format("the shard {} is missing", path.string())};
    const datasets::InputFile file{path};
    if (file.size() != seal.bytes) {
      throw InvalidData{
          fmt::format("the shard {} has {} bytes instead of {}: it is cut short, or from another checkpoint",
                      path.string(), file.size(), seal.bytes)};
    }
    // Readers take memory for as many elements as the manifest gives.
    std::uint64_t room = seal.bytes / (saved_states.size() * sizeof(float));
    for (const ElementRange& range : ranges) {
      if (range.count > room) {
        throw InvalidData{
            fmt::format("the shard {} is too small for the {} elements of {} that the manifest gives it",
                        path.string(), range.count, range.tensor)};
      }
      room -= range.count;
    }
    troupe::detail::Sha256 digest;
    for (std::uint64_t offset = 0; offset < file.size(); offset += shard_buffer_floats) {
      const std::string bytes = file.read_some(offset, shard_buffer_floats);
      digest.add(std::as_bytes(std::span{bytes}));
    }
    if (digest.finish() != seal.sha256) {
      throw InvalidData{fmt::format(
          "the shard {} fails its checksum: it was altered, or is from another checkpoint", path.string())};
    }
  }
}

void CheckpointReader::require_layout(const Layout& layout) const {
  const std::vector<NamedShape> wanted = tensors_of(layout);
  const auto [saved, needed] = std::ranges::mismatch(manifest_.tensors, wanted);
  if (saved == manifest_.tensors.end() && needed == wanted.end()) return;
  const auto describe = [](auto tensor, auto end) {
    return tensor == end ? "nothing" : fmt::format("{} [{}]", tensor->name, fmt::join(tensor->shape, ", "));
  };
  throw InvalidArgument{fmt::format("{} is of another model: it has {} where this one has {}",
                                    folder_.string(), describe(saved, manifest_.tensors.end()),
                                    describe(needed, wanted.end()))};
}

const SafetensorsFile& CheckpointReader::open_shard(std::size_t shard) {
  if (open_shards_.size() == most_open_shards && !open_shards_.contains(shard)) open_shards_.clear();
  return open_shards_.try_emplace(shard, folder_ / manifest_.shards[shard].file).first->second;
}

void CheckpointReader::read(State state, const Parameter& parameter, std::size_t first,
                            std::span<float> values) {
  const std::map<std::size_t, Holder>& holders = holders_.at(parameter.name);
  for (auto holder = std::prev(holders.upper_bound(first)); !values.empty(); ++holder) {
    const std::size_t skipped = first - holder->first;
    const std::size_t count = std::min(values.size(), holder->second.count - skipped);
    open_shard(holder->second.shard).read(entry_name(state, parameter.name), skipped, values.first(count));
    first += count;
    values = values.subspan(count);
  }
}

ParameterSource CheckpointReader::source(State state) {
  return std::bind_front(&CheckpointReader::read, this, state);
}

}  // namespace troupe::train
