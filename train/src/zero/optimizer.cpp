#include <troupe/runtime/error.hpp>
#include <troupe/train/optimizer.hpp>

#include "zero/counting_device.hpp"
#include "zero/host_collective.hpp"
#include "zero/parameter_group.hpp"

#include <algorithm>
#include <cmath>
#include <map>

namespace troupe::train {
namespace {

/// Each kind is a ParameterGroup. Whole parameters are apart from divided ones, so that they lie alike on
/// every rank of a tensor group, and are summed and rounded alike.
enum class Kind : std::uint8_t { Whole, Divided, Frozen };
constexpr std::array all_kinds{Kind::Whole, Kind::Divided, Kind::Frozen};

Kind kind_of(const Parameter& parameter) {
  if (parameter.frozen) return Kind::Frozen;
  return parameter.divided ? Kind::Divided : Kind::Whole;
}

struct Place {
  Kind kind = Kind::Whole;
  std::size_t layer = 0;
  std::size_t index = 0;  ///< Among the layer's parameters of that kind.
  std::size_t size = 0;
};

std::map<std::string, Place, std::less<>> find_places(const Layout& layout) {
  if (layout.empty()) throw InvalidArgument{"the layout has no layer"};
  std::map<std::string, Place, std::less<>> places;
  for (std::size_t layer = 0; layer < layout.size(); ++layer) {
    if (layout[layer].empty()) throw InvalidArgument{"the layout has a layer with no parameter"};
    std::map<Kind, std::size_t> counts;
    for (const Parameter& parameter : layout[layer]) {
      const std::string named = "the parameter \"" + parameter.name + "\" ";
      const Kind kind = kind_of(parameter);
      if (!places.emplace(parameter.name, Place{kind, layer, counts[kind]++, parameter.size()}).second)
        throw InvalidArgument{named + "is in the layout twice"};
      if (parameter.size() == 0) throw InvalidArgument{named + "has no elements"};
      if (parameter.kind == Parameter::Kind::Vector && parameter.rows != 1) {
        throw InvalidArgument{named + "has several rows, so its `kind` must be Matrix"};
      }
    }
  }
  return places;
}

}  // namespace

struct ShardedOptimizer::Parts {
  Parts(Layout given, const OptimizerOptions& chosen, compute::Device& owner, compute::Collective& group)
      : layout{std::move(given)},
        places{find_places(layout)},
        options{chosen},
        device{owner},
        collective{group},
        arena{owner},
        totals{arena.take(compute::DType::F32, 1, options.sums + 1)},
        host_totals{arena.take(compute::DType::F32, 1, totals.size(), compute::Memory::Host)},
        ordering{owner.make_event()},
        totals_ready{owner.make_event()} {
    if (options.zero_stage > 3)
      throw InvalidArgument{"`zero_stage` is " + std::to_string(options.zero_stage) +
                            "; it must be from 0 to 3"};
    for (const Kind kind : all_kinds) {
      Layout own = layout;
      for (Layer& layer : own)
        std::erase_if(layer, [&](const Parameter& parameter) { return kind_of(parameter) != kind; });
      if (count_parameters(own) != 0)
        groups.try_emplace(kind, std::move(own), kind == Kind::Frozen, options, arena, collective);
    }
    layers.resize(layout.size());
    for (std::size_t layer = 0; layer < layout.size(); ++layer) list_tensors(layer);
    device.run(compute::Zero{totals});
  }

  void list_tensors(std::size_t layer) {
    std::map<Kind, LayerTensors> views;
    for (const auto& [kind, group] : groups) views[kind] = group.views(layer);
    for (const Parameter& parameter : layout[layer]) {
      const Place& place = place_of(parameter.name);
      layers[layer].weights.push_back(views[place.kind].weights[place.index]);
      layers[layer].gradients.push_back(views[place.kind].gradients[place.index]);
    }
  }

  [[nodiscard]] const Place& place_of(std::string_view name) const {
    const auto found = places.find(name);
    if (found == places.end())
      throw InvalidArgument{"the layout has no parameter \"" + std::string{name} + "\""};
    return found->second;
  }

  template <class Visit>
  void for_each_gradients(const Visit& visit) {
    for (auto& [kind, group] : groups) {
      if (ShardedGradients* gradients = group.gradients()) visit(kind, *gradients);
    }
  }

  [[nodiscard]] std::size_t sums() const { return totals.size() - 1; }
  [[nodiscard]] compute::Tensor squared_norm() const { return totals.slice(sums(), 1); }

  /// The ranks of a tensor group have the same sums, and the gradients of different parameters.
  void exchange_totals() const {
    device.record(compute::Stream::Compute, ordering);
    device.wait(compute::Stream::Collective, ordering);
    collective.all_reduce(totals);
    if (options.tensor_group != nullptr) options.tensor_group->all_reduce(squared_norm());
    device.copy(compute::Stream::Collective, totals, host_totals);
    device.record(compute::Stream::Collective, totals_ready);
    device.wait(compute::Stream::Compute, totals_ready);
  }

  [[nodiscard]] std::span<const float> take_totals() const {
    device.run(compute::Zero{totals});
    collective.synchronize(totals_ready);
    return host_totals.elements<const float>();
  }

  Layout layout;
  std::map<std::string, Place, std::less<>> places;
  OptimizerOptions options;
  compute::Device& device;
  compute::Collective& collective;
  Arena arena;
  std::map<Kind, ParameterGroup> groups;
  std::vector<LayerTensors> layers;
  compute::Tensor totals;  ///< The sums, then the gradients' squared norm.
  compute::Tensor host_totals;
  compute::Event ordering;
  compute::Event totals_ready;
  std::uint64_t last_step = 0;
  bool in_step = false;
  bool last_pass = false;
};

ShardedOptimizer::ShardedOptimizer(Layout layout, const OptimizerOptions& options, compute::Device& device,
                                   compute::Collective& collective)
    : parts_{std::make_unique<Parts>(std::move(layout), options, device, collective)} {}

ShardedOptimizer::~ShardedOptimizer() {
  try {
    for (const compute::Stream stream : {compute::Stream::Collective, compute::Stream::Compute}) {
      device().record(stream, parts_->ordering);
      collective().synchronize(parts_->ordering);
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): nothing is left running to wait for.
  }
}

double ShardedOptimizer::bytes_per_rank(const Layout& layout, const OptimizerOptions& options,
                                        compute::WorldSize world) {
  CountingDevice device;
  CountingCollective collective{world};
  const ShardedOptimizer counted{layout, options, device, collective};
  return device.bytes(compute::Memory::Device);
}

const Layout& ShardedOptimizer::layout() const { return parts_->layout; }
const OptimizerOptions& ShardedOptimizer::options() const { return parts_->options; }
compute::Device& ShardedOptimizer::device() const { return parts_->device; }
compute::Collective& ShardedOptimizer::collective() const { return parts_->collective; }
compute::Tensor ShardedOptimizer::sums() const { return parts_->totals.slice(0, parts_->sums()); }

void ShardedOptimizer::load(State state, const ParameterSource& source) {
  if (state == State::Weights) load_frozen(source);
  load_trained(state, source);
}

void ShardedOptimizer::load_frozen(const ParameterSource& source) {
  if (parts_->groups.contains(Kind::Frozen)) parts_->groups.at(Kind::Frozen).load(State::Weights, source);
}

void ShardedOptimizer::load_trained(State state, const ParameterSource& source) {
  for (auto& [kind, group] : parts_->groups) {
    if (kind != Kind::Frozen) group.load(state, source);
  }
}

void ShardedOptimizer::read(State state, const Parameter& parameter, std::size_t first,
                            std::span<float> values) {
  const Place& place = parts_->place_of(parameter.name);
  parts_->groups.at(place.kind).read(state, place.layer, place.index, first, values);
}

std::vector<float> ShardedOptimizer::gather(State state, std::string_view name) {
  const Place& place = parts_->place_of(name);
  const ParameterGroup& group = parts_->groups.at(place.kind);
  const Piece own = group.kept_piece(place.layer, place.index).value_or(Piece{});
  std::vector<float> values(place.size);
  if (own.count != 0)
    group.read(state, place.layer, place.index, own.first, std::span{values}.subspan(own.first, own.count));
  if (!group.is_sharded()) return values;

  // Each rank sends what it has of one stretch at a time, so that the exchange needs little device memory.
  const std::size_t stretch = std::max<std::size_t>((std::size_t{16} << 20U) / collective().world().value, 1);
  HostCollective ranks{device(), collective()};
  for (std::size_t first = 0; first < values.size(); first += stretch) {
    const auto within = [&](std::size_t at) {
      return std::clamp(at, first, std::min(first + stretch, values.size()));
    };
    const std::size_t begin = within(own.first);
    std::size_t next = first;
    for (const std::vector<float>& part :
         ranks.gather_all<float>(std::span{values}.subspan(begin, within(own.first + own.count) - begin))) {
      std::ranges::copy(part, std::span{values}.subspan(next).begin());
      next += part.size();
    }
  }
  return values;
}

void ShardedOptimizer::begin_step() { begin_step(parts_->last_step + 1); }

void ShardedOptimizer::begin_step(std::uint64_t step) {
  if (parts_->in_step) throw InvalidArgument{"begin_step was called twice with no update between"};
  if (parts_->groups.begin()->first == Kind::Frozen)
    throw InvalidArgument{"every parameter is frozen, so there is nothing to train"};
  parts_->in_step = true;
  parts_->last_pass = false;
  // The update's noise is that of numbers from 1.
  const compute::RoundingNoise noise = compute::RoundingNoise{}.for_number(0).for_number(step);
  parts_->for_each_gradients([&](Kind kind, ShardedGradients& gradients) {
    gradients.begin_step(noise.for_number(static_cast<std::uint64_t>(kind)));
  });
}

void ShardedOptimizer::begin_pass(bool last) { parts_->last_pass = last; }

void ShardedOptimizer::finish_gradients(std::size_t layer) {
  parts_->for_each_gradients(
      [&](Kind /*kind*/, ShardedGradients& gradients) { gradients.finish(layer, parts_->last_pass); });
}

const LayerTensors& ShardedOptimizer::acquire(std::size_t layer, Pass pass) {
  if (layer >= parts_->layers.size())
    throw InvalidArgument{"the layout has no layer " + std::to_string(layer)};
  for (auto& [kind, group] : parts_->groups) {
    if (!group.is_loaded()) {
      throw InvalidArgument{
          kind == Kind::Frozen
              ? "the optimizer has no frozen weights yet; no checkpoint has them, so load them first"
              : "the optimizer has no weights yet; load or restore them first"};
    }
    if (pass == Pass::Backward &&
        (!parts_->in_step || (group.gradients() != nullptr && group.gradients()->is_closed(layer)))) {
      throw InvalidArgument{"a backward pass must come after begin_step, and not after the step's last pass"};
    }
  }
  for (auto& [kind, group] : parts_->groups) group.prepare(layer, pass);
  for (auto& [kind, group] : parts_->groups) group.hold(layer);
  return parts_->layers[layer];
}

void ShardedOptimizer::release(std::size_t layer) noexcept {
  for (auto& [kind, group] : parts_->groups) group.release(layer);
}

Update ShardedOptimizer::update(std::uint64_t step, double learning_rate) {
  if (step == 0) throw InvalidArgument{"an optimizer's steps count from 1"};
  if (!std::exchange(parts_->in_step, false)) throw InvalidArgument{"an update must come after begin_step"};
  const compute::Collective* tensor_group = parts_->options.tensor_group;
  const bool counts_whole = tensor_group == nullptr || tensor_group->rank().value == 0;
  parts_->for_each_gradients([&](Kind kind, ShardedGradients& gradients) {
    gradients.end_step();
    if (kind == Kind::Divided || counts_whole) gradients.add_squared_norm(parts_->squared_norm());
  });
  parts_->exchange_totals();
  const OptimizerConfig& adamw = parts_->options.adamw;
  for (auto& [kind, group] : parts_->groups) {
    group.update({.squared_norm = parts_->squared_norm(),
                  .step = step,
                  .learning_rate = learning_rate,
                  .beta1 = adamw.beta1,
                  .beta2 = adamw.beta2,
                  .epsilon = adamw.epsilon,
                  .weight_decay = adamw.weight_decay,
                  .clip_norm = adamw.clip_norm},
                 compute::RoundingNoise{}.for_number(step).for_number(static_cast<std::uint64_t>(kind)));
  }
  parts_->last_step = step;
  const std::span<const float> totals = parts_->take_totals();
  return {std::sqrt(static_cast<double>(totals.back())), totals.first(parts_->sums())};
}

std::span<const float> ShardedOptimizer::collect_sums() {
  parts_->exchange_totals();
  return parts_->take_totals().first(parts_->sums());
}

}  // namespace troupe::train
