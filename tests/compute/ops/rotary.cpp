#include <troupe/compute/ops/rotary.hpp>

#include "compute/twins.hpp"

namespace troupe::testing {
namespace {

void run_twin(const RotateHeads& k) {
  const std::size_t half = k.heads.width / 2;
  for (std::size_t r = 0; r < k.qkv.rows; ++r) {
    for (std::size_t pair = 0; pair < (k.heads.queries + k.heads.keys) * half; ++pair) {
      const std::size_t c = pair / half * k.heads.width + pair % half;
      const double angle = (k.backward ? -1 : 1) * index_at(k.positions, r) * get(k.frequencies, pair % half);
      const double x = get(k.qkv, r, c);
      const double y = get(k.qkv, r, c + half);
      set(k.qkv, r, c, k.magnitude * (x * std::cos(angle) - y * std::sin(angle)));
      set(k.qkv, r, c + half, k.magnitude * (y * std::cos(angle) + x * std::sin(angle)));
    }
  }
}

/// Rotate is linear. Calls `term(column of qkv, column of grouped, factor)` for each term of one row.
template <class Term>
void for_each_rotary_term(const Rotation& rotation, std::size_t row, const Term& term) {
  const auto& [sequences, length, heads, head_width] = rotation.shape;
  const std::size_t half = head_width / 2;
  for (std::size_t col = 0; col < 3 * heads * head_width; ++col) {
    const std::size_t kind = col / (heads * head_width);  // Query, key or value.
    const std::size_t head = col / head_width % heads;
    const std::size_t i = col % head_width;
    const std::size_t source =
        kind == 0 ? head : heads + (kind - 1) * rotation.kv_heads + head * rotation.kv_heads / heads;
    if (kind == 2) {
      term(col, source * head_width + i, 1);
      continue;
    }
    const double angle =
        rotation.positions.elements<std::int32_t>()[row] * get(rotation.frequencies, i % half);
    term(col, source * head_width + i, rotation.magnitude * std::cos(angle));
    term(col, source * head_width + (i + half) % head_width,
         rotation.magnitude * std::sin(i < half ? -angle : angle));
  }
}

void run_twin(const Rotate& k) {
  for (std::size_t r = 0; r < k.qkv.rows; ++r) {
    std::vector<double> sums(k.qkv.cols);
    for_each_rotary_term(k.rotation, r, [&](std::size_t whole, std::size_t grouped, double factor) {
      sums[whole] += factor * get(k.grouped, r, grouped);
    });
    for (std::size_t c = 0; c < sums.size(); ++c) set(k.qkv, r, c, sums[c]);
  }
}

void run_twin(const RotateBackward& k) {
  for (std::size_t r = 0; r < k.d_qkv.rows; ++r) {
    std::vector<double> sums(k.d_grouped.cols);
    for_each_rotary_term(k.rotation, r, [&](std::size_t whole, std::size_t grouped, double factor) {
      sums[grouped] += factor * get(k.d_qkv, r, whole);
    });
    for (std::size_t c = 0; c < sums.size(); ++c) set(k.d_grouped, r, c, sums[c]);
  }
}

}  // namespace

void try_rotary(Trial& trial, AttentionShape shape) {
  shape.heads *= 2;
  shape.head_width = round_up(shape.head_width, 2);
  for (const std::size_t kv_heads : {shape.heads, std::size_t{2}, std::size_t{1}}) {
    const Rotation rotation{shape, kv_heads, trial.indices(shape.rows(), 20),
                            trial.uniform(DType::F32, 1, shape.head_width / 2, 0, 1), 1.25F};
    const auto grouped = [&] { return trial.working(shape.rows(), rotation.grouped_width()); };
    const auto whole = [&] { return trial.working(shape.rows(), 3 * shape.width()); };
    trial.device().run(Rotate{rotation, grouped(), whole()});
    trial.device().run(RotateBackward{rotation, whole(), grouped()});
    for (const bool backward : {false, true}) {
      trial.device().run(RotateHeads{{shape.heads, kv_heads, shape.head_width},
                                     grouped(),
                                     rotation.positions,
                                     rotation.frequencies,
                                     rotation.magnitude,
                                     backward});
    }
  }
}

void add_rotary_twins(Twins& twins) {
  twins.add<RotateHeads>(run_twin);
  twins.add<Rotate>(run_twin);
  twins.add<RotateBackward>(run_twin);
  twins.add_scenario("rotary",
                     [](Trial& trial, const TrialSizes& sizes) { try_rotary(trial, sizes.attention); });
}

}  // namespace troupe::testing
