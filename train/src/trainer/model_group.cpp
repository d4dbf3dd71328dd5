#include "trainer/model_group.hpp"

#include "registration.hpp"
#include "trainer/rank_model.hpp"

#include <algorithm>
#include <tuple>

namespace troupe::train {
namespace {

struct RankLoad {
  ModelPlan plan;
  std::vector<std::size_t> places;  ///< By rank.
  std::uint64_t step = 0;

  MSGPACK_DEFINE(plan, places, step)
};

struct SavedShard {
  ShardSeal seal;

  MSGPACK_DEFINE(seal.bytes, seal.sha256)
};

void load_on_rank(Member& member, const RankLoad& load) {
  member.keep<RankModel>(member, load.plan, load.places.at(member.rank().value), load.step);
}

void begin_save_on_rank(Member& member, const std::pair<std::uint64_t, bool>& save) {
  member.kept<RankModel>().begin_save(save.first, save.second);
}

std::optional<SavedShard> saved_shard_on_rank(Member& member, const bool& wait) {
  const std::optional<ShardSeal> seal = member.kept<RankModel>().saved_shard(wait);
  return seal ? std::optional{SavedShard{*seal}} : std::nullopt;
}

/// A tensor group exchanges far more than a data group, so the ranks of one node get neighbouring places.
std::vector<std::size_t> places_in_mesh(const std::vector<NodeId>& nodes) {
  std::vector<std::pair<NodeId, std::size_t>> ranks;
  ranks.reserve(nodes.size());
  for (const NodeId node : nodes) ranks.emplace_back(node, ranks.size());
  std::ranges::sort(ranks);
  std::vector<std::size_t> places(ranks.size());
  for (std::size_t place = 0; place < ranks.size(); ++place) places[ranks[place].second] = place;
  return places;
}

}  // namespace

ModelGroup::ModelGroup(Gang& gang, ModelPlan plan, std::uint64_t step)
    : gang_{gang}, plan_{std::move(plan)}, saved_layout_{trained_part(model_layout(plan_.spec()))} {
  RankLoad load{plan_, places_in_mesh(gang.nodes()), step};
  // The ranks need no tokenizer.
  std::erase_if(load.plan.texts, [](const auto& text) { return !text.first.ends_with("config.json"); });
  gang_.run<load_on_rank>(load);
}

void ModelGroup::begin_save(std::uint64_t step, bool in_background) const {
  gang_.run<begin_save_on_rank>({step, in_background});
}

bool ModelGroup::finish_save(RunRecord record, bool wait) const {
  std::vector<ShardSeal> seals;
  for (const std::optional<SavedShard>& shard : gang_.call<saved_shard_on_rank>(wait)) {
    if (!shard) return false;
    seals.push_back(shard->seal);
  }
  record.model_texts = plan_.texts;
  const CheckpointWriter writer{
      Checkpoints{plan_.checkpoints}.path_of(record.step), saved_layout_, {seals.size()}};
  writer.write_manifest(std::move(record), seals);
  return true;
}

void add_model_groups(Registry& code) {
  add_gang_function<load_on_rank>(code, "troupe.train.load_model");
  add_gang_function<begin_save_on_rank>(code, "troupe.train.begin_save");
  add_gang_function<saved_shard_on_rank>(code, "troupe.train.saved_shard");
}

}  // namespace troupe::train
