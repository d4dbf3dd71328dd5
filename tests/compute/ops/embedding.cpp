#include <troupe/compute/ops/embedding.hpp>

#include "compute/twins.hpp"

namespace troupe::testing {
namespace {

void run_twin(const Embed& k) {
  const auto look_up = [](const Tensor& table, const Tensor& indices, std::size_t row, std::size_t col) {
    const std::int32_t index = indices.present() ? indices.elements<std::int32_t>()[row] : -1;
    return index < 0 ? 0 : get(table, static_cast<std::size_t>(index), col);
  };
  for (std::size_t r = 0; r < k.output.rows; ++r) {
    for (std::size_t c = 0; c < k.output.cols; ++c) {
      set(k.output, r, c,
          look_up(k.token_table, k.tokens, r, c) + look_up(k.position_table, k.positions, r, c));
    }
  }
}

void run_twin(const EmbedBackward& k) {
  for (std::size_t r = 0; r < k.d_output.rows; ++r) {
    const std::int32_t index = k.indices.elements<std::int32_t>()[r];
    for (std::size_t c = 0; index >= 0 && c < k.d_output.cols; ++c) {
      increase(k.d_table, static_cast<std::size_t>(index) * k.d_table.cols + c, get(k.d_output, r, c));
    }
  }
}

}  // namespace

void try_embedding(Trial& trial, std::size_t rows, std::size_t cols) {
  const Embed embed{trial.indices(rows, 5), trial.indices(rows, 9), trial.working(5, cols),
                    trial.working(9, cols), trial.working(rows, cols)};
  trial.device().run(embed);
  trial.device().run(
      Embed{.tokens = embed.tokens, .token_table = embed.token_table, .output = trial.working(rows, cols)});
  trial.device().run(
      EmbedBackward{embed.tokens, trial.working(rows, cols), trial.uniform(DType::F32, 5, cols)});
}

void add_embedding_twins(Twins& twins) {
  twins.add<Embed>(run_twin);
  twins.add<EmbedBackward>(run_twin);
  twins.add_scenario("embedding", [](Trial& trial, const TrialSizes& sizes) {
    try_embedding(trial, sizes.rows, sizes.cols);
  });
}

}  // namespace troupe::testing
