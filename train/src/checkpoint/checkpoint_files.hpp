#pragma once

#include <troupe/compute/collective.hpp>

#include "checkpoint/manifest.hpp"
#include "zero/flat_layer.hpp"

#include <array>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <span>

namespace troupe::train {

inline constexpr std::array saved_states{State::Weights, State::FirstMoment, State::SecondMoment};

/// A ParameterSource for each kind of state.
using StateSource = std::function<void(State, const Parameter&, std::size_t first, std::span<float> values)>;

/// The same source, which throws InvalidData if a number of a step's state is not finite.
[[nodiscard]] StateSource finite_only(std::uint64_t step, StateSource source);

/// Writes a checkpoint whose shards are those of `world` ranks. Any process may write any of them.
class CheckpointWriter {
 public:
  /// `layout` must outlive this.
  CheckpointWriter(std::filesystem::path folder, const Layout& layout, compute::WorldSize world);

  [[nodiscard]] ShardSeal write_shard(compute::Rank rank, std::uint64_t step,
                                      const StateSource& source) const;

  /// Makes the checkpoint complete, given every shard's seal. Throws IoError if a shard cannot be seen.
  void write_manifest(RunRecord run, std::span<const ShardSeal> seals) const;

  /// What one shard holds.
  [[nodiscard]] std::vector<Piece> pieces_of(compute::Rank rank) const;

 private:
  std::filesystem::path folder_;
  const Layout& layout_;
  std::vector<FlatLayer> flat_layers_;
};

/// Reads any elements of a checkpoint, however it was sharded. For one thread at a time.
class CheckpointReader {
 public:
  /// Reads the manifest, and checks that its ranges cover each tensor exactly once.
  explicit CheckpointReader(std::filesystem::path folder);

  [[nodiscard]] const Manifest& manifest() const { return manifest_; }

  /// The manifest's tensors, as one layer.
  [[nodiscard]] Layout layout() const;

  /// Reads every shard, or one rank's turn of them. Throws InvalidData naming the first that is not as the
  /// manifest says.
  void verify(compute::Rank rank = {}, compute::WorldSize world = {}) const;
  /// Throws InvalidArgument naming the first tensor in which `layout` differs.
  void require_layout(const Layout& layout) const;

  void read(State state, const Parameter& parameter, std::size_t first, std::span<float> values);
  /// Valid while this lives.
  [[nodiscard]] ParameterSource source(State state);

 private:
  struct Holder {
    std::size_t count = 0;
    std::size_t shard = 0;
  };

  const SafetensorsFile& open_shard(std::size_t shard);

  std::filesystem::path folder_;
  Manifest manifest_;
  std::map<std::string, std::map<std::size_t, Holder>> holders_;  ///< By tensor, then by first element.
  std::map<std::size_t, SafetensorsFile> open_shards_;
};

/// As `export_checkpoint`, for a run's checkpoint, but over the files that a folder in an object store holds.
void export_in_place(const std::filesystem::path& checkpoint, const std::filesystem::path& folder,
                     Precision precision);

}  // namespace troupe::train
