#include "trainer/rank_model.hpp"

#include <troupe/train/nn/modules.hpp>

#include "files/adapter.hpp"
#include "parallel/parts.hpp"
#include "trainer/memory_check.hpp"
#include "zero/host_collective.hpp"

#include <algorithm>

namespace troupe::train {
namespace {

Mesh join_mesh(const Member& member, std::size_t place, std::size_t tensor_ranks) {
  if (tensor_ranks == 1) return {member.collective()};
  compute::Collective& tensor = member.split(place / tensor_ranks, place % tensor_ranks);
  return {member.split(place % tensor_ranks, place / tensor_ranks), &tensor};
}

}  // namespace

RankModel::RankModel(const Member& member, ModelPlan plan, std::size_t place, std::uint64_t step)
    : plan_{std::move(plan)},
      rank_{member.rank()},
      world_{member.world()},
      mesh_{join_mesh(member, place, plan_.run.tensor_parallel)},
      engine_{plan_.engine_options(data_rank()), member.device(), mesh_},
      saved_layout_{trained_part(engine_.model().model().whole_layout())} {
  if (step == 0 || !plan_.is_trained()) {
    engine_.load(first_weights());
  } else {
    restore(member, step);
  }
}

ParameterSource RankModel::first_weights() const {
  ParameterSource fresh = initial_weights(plan_.run.seed);
  if (plan_.source.folder.empty()) return fresh;
  const bool has_score_head = ModelFiles::read_config(plan_.source.folder).scores;
  return [has_score_head, base = plan_.source.weights(),
          adapter = plan_.lora_from.empty() ? fresh : open_adapter_weights(plan_.lora_from, plan_.spec())](
             const Parameter& parameter, std::size_t first, std::span<float> values) {
    if (parameter.name.starts_with(nn::adapter_prefix)) {
      adapter(parameter, first, values);
    } else if (parameter.name == score_head_name && !has_score_head) {
      std::ranges::fill(values, 0.0F);
    } else {
      base(parameter, first, values);
    }
  };
}

void RankModel::restore(const Member& member, std::uint64_t step) {
  const nn::Model& model = engine_.model().model();
  CheckpointReader reader{Checkpoints{plan_.checkpoints}.path_of(step)};
  reader.require_layout(saved_layout_);
  reader.verify(rank_, world_);
  static_cast<void>(member.gather(""));  // Each rank has verified other shards.
  for (const State state : saved_states)
    engine_.parameters().load_trained(state, source_of_parts(model, reader.source(state)));
  if (model.lora()) engine_.parameters().load_frozen(source_of_parts(model, plan_.source.weights()));
}

std::vector<float> RankModel::gather_whole(State state, nn::Weight weight) {
  const nn::Model& model = engine_.model().model();
  std::vector<float> part = engine_.parameters().gather(state, model[weight].name);
  const std::optional<nn::Slices>& slices = model.slices(weight);
  if (!slices) return part;
  HostCollective ranks{engine_.parameters().device(), *mesh_.tensor};
  const auto ranges = ranks.gather_all<nn::Range>(slices->ranges);
  const auto parts = ranks.gather_all<float>(part);
  std::vector<float> whole(model.whole(weight).size());
  for (std::size_t rank = 0; rank < parts.size(); ++rank)
    put_part(model.whole(weight), {slices->of_columns, ranges[rank]}, parts[rank], whole);
  return whole;
}

// A checkpoint's shards are those of whole parameters. So with tensor parallelism, each is put together
// first.
RankModel::Snapshot RankModel::take_snapshot(const std::vector<Piece>& pieces) {
  std::map<std::string, Piece> own;
  for (const Piece& piece : pieces) own[piece.parameter->name] = piece;
  Snapshot snapshot;
  const auto copy = [&](const Parameter& parameter, nn::Weight weight, State state) {
    const Piece piece = own[parameter.name];
    std::vector<float>& values = snapshot[parameter.name].at(static_cast<std::size_t>(state));
    values.resize(piece.count);
    if (mesh_.tensor != nullptr) {
      std::ranges::copy(std::span<const float>{gather_whole(state, weight)}.subspan(piece.first, piece.count),
                        values.begin());
    } else if (piece.count != 0) {
      engine_.parameters().read(state, parameter, piece.first, values);
    }
  };
  const Layout& layout = engine_.model().model().whole_layout();
  for (std::size_t layer = 0; layer < layout.size(); ++layer) {
    for (std::size_t index = 0; index < layout[layer].size(); ++index) {
      if (layout[layer][index].frozen) continue;
      for (const State state : saved_states) copy(layout[layer][index], {layer, index}, state);
    }
  }
  return snapshot;
}

void RankModel::begin_save(std::uint64_t step, bool in_background) {
  const CheckpointWriter writer{Checkpoints{plan_.checkpoints}.path_of(step), saved_layout_, world_};
  // All the ranks may be on this machine.
  const auto all_bytes =
      static_cast<double>(count_parameters(saved_layout_) * saved_states.size() * sizeof(float));
  if (mesh_.tensor == nullptr && (!in_background || 2 * all_bytes > available_memory())) {
    std::promise<ShardSeal> written;
    written.set_value(writer.write_shard(
        rank_, step, finite_only(step, std::bind_front(&ShardedOptimizer::read, &engine_.parameters()))));
    shard_ = written.get_future();
    return;
  }
  const std::vector<Piece> pieces = writer.pieces_of(rank_);
  shard_ = std::async(
      std::launch::async, [writer, step, pieces, rank = rank_, snapshot = take_snapshot(pieces)]() mutable {
        const Snapshot state = std::move(snapshot);  // So that it is freed when the shard is written.
        const auto read = [&](State kind, const Parameter& parameter, std::size_t first,
                              std::span<float> values) {
          const std::size_t start = std::ranges::find(pieces, &parameter, &Piece::parameter)->first;
          std::ranges::copy(std::span{state.at(parameter.name).at(static_cast<std::size_t>(kind))}.subspan(
                                first - start, values.size()),
                            values.begin());
        };
        return writer.write_shard(rank, step, finite_only(step, read));
      });
}

std::optional<ShardSeal> RankModel::saved_shard(bool wait) {
  if (!wait && shard_.wait_for(std::chrono::seconds{0}) != std::future_status::ready) return std::nullopt;
  return shard_.get();
}

}  // namespace troupe::train
