#include <troupe/compute/ops/head_norm.hpp>

#include "compute/twins.hpp"

namespace troupe::testing {
namespace {

/// One query or key head of one row.
struct PlainNormedHead {
  PlainNormedHead(const HeadNorm& k, std::size_t row, std::size_t head)
      : first{row * k.input.cols + head * k.heads.width},
        is_key{head >= k.heads.queries},
        weight{is_key ? k.key_weight : k.query_weight} {
    const double squares =
        sum_over(k.heads.width, [&](std::size_t c) { return std::pow(get(k.input, first + c), 2); });
    scale = 1 / std::sqrt(squares / static_cast<double>(k.heads.width) + k.epsilon);
  }

  std::size_t first;
  bool is_key;
  Tensor weight;
  double scale = 0;
};

void run_twin(const HeadNorm& k) {
  for (std::size_t i = 0; i < k.input.size(); ++i) set(k.output, i, get(k.input, i));
  for (std::size_t r = 0; r < k.input.rows; ++r) {
    for (std::size_t head = 0; head < k.heads.queries + k.heads.keys; ++head) {
      const PlainNormedHead h{k, r, head};
      for (std::size_t c = 0; c < k.heads.width; ++c)
        set(k.output, h.first + c, get(k.input, h.first + c) * h.scale * get(h.weight, c));
    }
  }
}

void run_twin(const HeadNormBackward& k) {
  const Heads& heads = k.forward.heads;
  for (std::size_t r = 0; r < k.gradient.rows; ++r) {
    for (std::size_t head = 0; head < heads.queries + heads.keys; ++head) {
      const PlainNormedHead h{k.forward, r, head};
      const auto normal = [&](std::size_t c) { return get(k.forward.input, h.first + c) * h.scale; };
      const auto d_normal = [&](std::size_t c) { return get(k.gradient, h.first + c) * get(h.weight, c); };
      const double projection =
          sum_over(heads.width, [&](std::size_t c) { return d_normal(c) * normal(c); }) /
          static_cast<double>(heads.width);
      for (std::size_t c = 0; c < heads.width; ++c) {
        increase(k.d_weights, (h.is_key ? heads.width : 0) + c, get(k.gradient, h.first + c) * normal(c));
        set(k.gradient, h.first + c, (d_normal(c) - normal(c) * projection) * h.scale);
      }
    }
  }
}

}  // namespace

void try_head_norm(Trial& trial, std::size_t rows, const Heads& heads) {
  const HeadNorm norm{heads,
                      trial.working(rows, heads.qkv_cols(), 3),
                      trial.working(1, heads.width),
                      trial.working(1, heads.width),
                      trial.working(rows, heads.qkv_cols()),
                      1e-2F};
  trial.device().run(norm);
  trial.device().run(HeadNormBackward{norm, trial.working(rows, heads.qkv_cols()),
                                      trial.uniform(DType::F32, 2, heads.width)});
}

void add_head_norm_twins(Twins& twins) {
  twins.add<HeadNorm>(run_twin);
  twins.add<HeadNormBackward>(run_twin);
  twins.add_scenario("head norm", [](Trial& trial, const TrialSizes& sizes) {
    try_head_norm(trial, sizes.rows,
                  {2 * sizes.attention.heads, sizes.attention.heads, sizes.attention.head_width});
  });
}

}  // namespace troupe::testing
