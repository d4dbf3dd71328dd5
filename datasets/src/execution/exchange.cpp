// Repartition, shuffle, sort and group_by. Their blocks wait in the stores, or on disk.

#include "columns.hpp"
#include "execution/aggregate.hpp"
#include "execution/exchange_tasks.hpp"
#include "execution/stages.hpp"
#include "execution/task_window.hpp"

#include <cmath>

namespace troupe::datasets::detail {
namespace {

using Partitions = std::vector<std::vector<Piece>>;

std::uint64_t total_bytes(const std::vector<Piece>& pieces) {
  std::uint64_t bytes = 0;
  for (const Piece& piece : pieces) bytes += piece.bytes;
  return bytes;
}

/// Partitions grow with the root of the input, so that the pieces between them stay large enough for the
/// stores, and their number grows only as the input does. The budget has no say, because of ORDER-3.
std::uint64_t partition_bytes_for(std::uint64_t bytes) {
  constexpr double piece_bytes = 256 << 10;
  return static_cast<std::uint64_t>(std::sqrt(static_cast<double>(bytes) * piece_bytes)) + (1U << 20U);
}

std::vector<InputGroup> group_inputs(std::vector<Piece> pieces, std::uint64_t group_bytes) {
  std::vector<InputGroup> groups(1);
  std::uint64_t bytes = 0;
  std::int64_t rows = 0;
  for (Piece& piece : pieces) {
    if (bytes >= group_bytes) {
      groups.push_back({.first_row = rows});
      bytes = 0;
    }
    bytes += piece.bytes;
    rows += piece.rows();
    groups.back().pieces.push_back(std::move(piece));
  }
  return groups;
}

Partitions equal_partitions(const std::vector<Piece>& pieces, std::uint64_t count) {
  std::uint64_t rows = 0;
  for (const Piece& piece : pieces) rows += piece.rows();
  Partitions partitions(count);
  auto piece = pieces.begin();
  std::int64_t used = 0;
  for (std::uint64_t i = 0; i < count; ++i) {
    for (auto wanted = static_cast<std::int64_t>(rows / count + (i < rows % count ? 1 : 0)); wanted > 0;) {
      for (; used == piece->rows(); used = 0) ++piece;
      const std::int64_t taken = std::min(wanted, piece->rows() - used);
      partitions[i].push_back(piece->slice(used, taken));
      used += taken;
      wanted -= taken;
    }
    if (partitions[i].empty()) partitions[i].push_back(pieces[0].slice(0, 0));
  }
  return partitions;
}

class Scatter {
 public:
  Scatter(Execution& execution, const Plan& plan, Exchange& exchange, std::vector<Piece> input)
      : execution_{execution},
        plan_{plan},
        exchange_{exchange},
        partition_bytes_{partition_bytes_for(total_bytes(input))} {
    exchange.partitions = total_bytes(input) / partition_bytes_ + 1;
    groups_ = group_inputs(std::move(input), partition_bytes_);
  }

  Partitions run() {
    if (exchange_.partitions == 1) return {groups_[0].pieces};
    const std::optional<Block> bounds =
        exchange_.kind == Operator::Shuffle ? std::nullopt : std::optional{find_bounds()};
    const std::vector<Piece> pieces =
        on_each_group("scatter", [&](const CallOptions& options, const InputGroup& group) {
          return execution_.context().call<scatter_task>(options, exchange_, group, bounds);
        });
    Partitions partitions(exchange_.partitions);
    for (std::size_t i = 0; i < pieces.size(); ++i) partitions[i % partitions.size()].push_back(pieces[i]);
    return partitions;
  }

 private:
  Block find_bounds() {
    constexpr std::uint64_t samples_per_partition = 128;
    const std::vector<Piece> pieces =
        on_each_group("sample", [&](const CallOptions& options, const InputGroup& group) {
          return execution_.context().call<sample_task>(options, exchange_, group,
                                                        partition_bytes_ / samples_per_partition);
        });
    std::vector<Batch> samples(pieces.size());
    std::ranges::transform(pieces, samples.begin(), &Piece::load);
    return Block{*choose_bounds(exchange_, concatenate(std::move(samples)))};
  }

  std::vector<Piece> on_each_group(
      std::string_view phase,
      const std::function<Stream<Parcel>(const CallOptions&, const InputGroup&)>& start) {
    auto group = groups_.begin();
    TaskWindow tasks{execution_,
                     execution_.fresh_stats(plan_, phase),
                     {execution_.cpus() + 1, partition_bytes_ / exchange_.partitions, 3 * partition_bytes_},
                     [&](int /*stream_window*/) -> std::optional<Launched> {
                       if (group == groups_.end()) return std::nullopt;
                       CallOptions options = execution_.call_options(false);
                       options.stream_window = static_cast<int>(2 * exchange_.partitions);
                       const InputGroup& input = *group++;
                       return Launched{start(options, input), input.pieces};
                     }};
    std::vector<Piece> pieces;
    while (std::optional<Piece> piece = tasks.next()) execution_.keep(pieces.emplace_back(std::move(*piece)));
    return pieces;
  }

  Execution& execution_;
  const Plan& plan_;
  Exchange& exchange_;
  std::uint64_t partition_bytes_;
  std::vector<InputGroup> groups_;
};

}  // namespace

std::unique_ptr<Stage> open_exchange(Execution& execution, Plan& plan) {
  constexpr std::uint64_t epoch_stride = 0x9E37'79B9'7F4A'7C15;
  Exchange exchange{plan.kind, plan.number, plan.number + execution.epoch() * epoch_stride, plan.keys,
                    plan.aggregates};
  std::vector<Piece> input = execution.collect(plan.inputs[0]);
  Partitions partitions = plan.kind == Operator::Repartition
                              ? equal_partitions(input, plan.number)
                              : Scatter{execution, plan, exchange, std::move(input)}.run();
  const TaskWindow::Sizes sizes{.most_tasks = 2 * execution.cpus(),
                                .working_bytes = 2 * total_bytes(partitions[0])};
  return std::make_unique<TaskWindow>(
      execution, execution.fresh_stats(plan), sizes,
      [&execution, exchange, partitions = std::move(partitions),
       chain = plan.chain](int stream_window) mutable -> std::optional<Launched> {
        if (chain.task == partitions.size()) return std::nullopt;
        CallOptions options = execution.call_options(false);
        options.stream_window = stream_window;
        std::vector<Piece> pieces = std::move(partitions[chain.task]);
        Launched task{execution.context().call<gather_task>(options, chain, exchange, pieces),
                      std::move(pieces)};
        ++chain.task;
        return task;
      });
}

}  // namespace troupe::datasets::detail
