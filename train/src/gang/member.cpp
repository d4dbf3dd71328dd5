#include <troupe/train/member.hpp>

#include "gang/rank_state.hpp"

#include <algorithm>

namespace troupe::train {

detail::RankState::RankState(compute::Device& device, compute::Collective& collective,
                             GangActor::Assignment given)
    : assignment{std::move(given)}, exchange{device, collective}, positions{assignment.start} {}

detail::RankState::~RankState() {
  while (!kept.empty()) kept.pop_back();
}

void detail::RankState::note_positions() {
  for (const auto& [name, reader] : readers) {
    if (positions.contains(name)) positions[name] = reader.position();
  }
}

namespace {

Checkpoints checkpoints_of(const detail::RankState& state) {
  if (state.assignment.checkpoints.empty()) throw InvalidArgument{"the gang's `checkpoints` names no folder"};
  return Checkpoints{state.assignment.checkpoints, state.assignment.keep_checkpoints};
}

}  // namespace

Member::Member(Context& context, compute::Device& device, compute::Collective& collective,
               Yield<Metrics>& reports, std::shared_ptr<detail::RankState> state)
    : context_{context},
      device_{device},
      collective_{collective},
      reports_{reports},
      state_{std::move(state)} {
  if (!state_)
    state_ = std::make_shared<detail::RankState>(device, collective, detail::GangActor::Assignment{});
}

std::vector<std::string> Member::gather(std::string_view bytes) const {
  return state_->exchange.gather(bytes);
}

compute::Collective& Member::split(std::size_t group, std::size_t position) const {
  if (state_->backend == nullptr) throw Unsupported{"only the ranks of a Gang can be split into groups"};
  struct SplitRequest {
    std::size_t group;
    std::size_t position;
    std::size_t rank;
    NodeId node;
  };
  std::vector<SplitRequest> members;
  for (const auto& request : state_->exchange.gather_all<SplitRequest>(
           std::array{SplitRequest{group, position, rank().value, context_.node()}})) {
    if (request.front().group == group) members.push_back(request.front());
  }
  std::ranges::sort(members, {},
                    [](const SplitRequest& request) { return std::pair{request.position, request.rank}; });
  const Subgroup subgroup{
      .rank = {static_cast<std::size_t>(std::ranges::find(members, rank().value, &SplitRequest::rank) -
                                        members.begin())},
      .world = {members.size()},
      .several_nodes =
          std::ranges::count(members, context_.node(), &SplitRequest::node) != std::ssize(members),
      .exchange = [&](const std::string& own) {
        const std::vector<std::string> all = gather(own);
        std::vector<std::string> texts(members.size());
        std::ranges::transform(members, texts.begin(),
                               [&](const SplitRequest& member) { return all[member.rank]; });
        return texts;
      }};
  return *state_->subgroups.emplace_back(state_->backend->join_subgroup(subgroup));
}

bool Member::should_stop() const {
  // The request is a call of rank 0's actor, which runs only while this one waits.
  if (rank().value == 0) context_.sleep(std::chrono::microseconds{10});
  return state_->exchange.any(state_->asked_to_stop);
}

void Member::put(const std::type_info& type, std::shared_ptr<void> value) const {
  std::erase_if(state_->kept, [&](const auto& entry) { return entry.first == type; });
  if (value) state_->kept.emplace_back(type, std::move(value));
}

void* Member::find(const std::type_info& type) const {
  for (const auto& [kept_type, value] : state_->kept) {
    if (kept_type == type) return value.get();
  }
  throw NotFound{"no run on this gang has kept a " + troupe::detail::type_name(type)};
}

datasets::BatchReader& Member::batches(const std::string& name, std::uint64_t epoch,
                                       const datasets::BatchOptions& options) const {
  state_->readers.erase(name);
  return state_->readers
      .emplace(name, state_->assignment.feeds.batches(context_, name, rank().value, epoch, options))
      .first->second;
}

std::uint64_t Member::first_epoch(const std::string& name) const {
  const detail::GangActor::Assignment& assignment = state_->assignment;
  if (assignment.start.contains(name)) return assignment.start.at(name).epoch();
  if (assignment.whole.contains(name)) return 0;
  throw InvalidArgument{"the gang has no dataset \"" + name + "\""};
}

void Member::save(ShardedOptimizer& optimizer, RunRecord record) const {
  const Checkpoints checkpoints = checkpoints_of(*state_);
  // A gang whose node is cut off may have been replaced. The head never answers such a node again.
  static_cast<void>(context_.nodes());
  state_->note_positions();
  for (const auto& [name, own] : state_->positions) {
    datasets::Position all = own;
    for (const std::string& text : gather(own.to_string())) all.merge(datasets::Position::parse(text));
    record.positions[name] = all.to_string();
  }
  checkpoints.save(optimizer, record);
}

std::optional<RunRecord> Member::restore(ShardedOptimizer& optimizer) const {
  return checkpoints_of(*state_).restore(optimizer);
}

}  // namespace troupe::train
