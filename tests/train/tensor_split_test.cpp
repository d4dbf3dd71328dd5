#include <troupe/train/tensor_split.hpp>

#include "compute/rank_threads.hpp"
#include "models/language_model.hpp"
#include "parallel/split_sharding.hpp"

#include <catch2/catch.hpp>

#include <cmath>
#include <numeric>
#include <random>

namespace troupe::train {
namespace {

using Counts = std::vector<std::size_t>;
using Proportions = std::vector<double>;

TEST_CASE("a tensor split takes commas or slashes") {
  CHECK(parse_tensor_split("3,1", "--tensor-split") == Proportions{3, 1});
  CHECK(parse_tensor_split("0.5/ 0 /1e1", "--tensor-split") == Proportions{0.5, 0, 10});
}

TEST_CASE("a bad entry of a tensor split is named") {
  const auto [text, message] = GENERATE(table<std::string, std::string>({
      {"3,-1", "entry 2 of --tensor-split is \"-1\""},
      {"nan,1", "entry 1 of --tensor-split is \"nan\""},
      {"1,inf", "entry 2 of --tensor-split is \"inf\""},
      {"1,1e999", "entry 2 of --tensor-split is \"1e999\""},
      {"1,2,3x", "entry 3 of --tensor-split is \"3x\""},
      {"3;1", "entry 1 of --tensor-split is \"3;1\""},
      {"3,,1", "entry 2 of --tensor-split is empty"},
      {"3,", "entry 2 of --tensor-split is empty"},
      {"", "entry 1 of --tensor-split is empty"},
  }));
  CHECK_THROWS_WITH(parse_tensor_split(text, "--tensor-split"), Catch::Contains(message));
}

TEST_CASE("proportions divide a total with nothing left, and give a zero nothing") {
  CHECK(divide_by(Proportions{3, 1}, 1024) == Counts{768, 256});
  CHECK(divide_by(Proportions{1, 0, 1}, 5) == Counts{3, 0, 2});
  CHECK(divide_by(Proportions{1e308, 1e308, 1e-308}, 4) == Counts{2, 2, 0});
  std::mt19937 random{1};
  for (std::size_t total = 0; total < 200; ++total) {
    const Proportions proportions{0, 1 + random() % 7 * 0.1, static_cast<double>(random() % 3), 0.3};
    const Counts counts = divide_by(proportions, total);
    CHECK(std::reduce(counts.begin(), counts.end()) == total);
    for (std::size_t entry = 0; entry < counts.size(); ++entry) {
      const double exact = static_cast<double>(total) * proportions[entry] /
                           std::reduce(proportions.begin(), proportions.end());
      CHECK(std::abs(static_cast<double>(counts[entry]) - exact) < (proportions[entry] == 0 ? 1e-9 : 1));
    }
  }
}

TEST_CASE("3,1 gives two devices three quarters and a quarter of the rows, or of the blocks", "[SPLIT-1]") {
  const ModelShape shape{.layers = 4, .heads = 4, .width = 256, .context = 8, .vocabulary = 64};
  const Layout layout = model_layout(shape);
  const auto parts = [&](SplitMode mode) {
    const ModelSplit split{layout, mode, {3, 1}};
    return testing::on_rank_threads(2, [&](compute::Collective& group) {
      return LanguageModel{{shape}, sharding_for(split, group)}.model().layout();
    });
  };
  const std::vector<Layout> rows = parts(SplitMode::Row);
  const std::string expanding = "transformer.h.0.mlp.c_fc.weight";
  CHECK(std::ranges::find(rows[0][1], expanding, &Parameter::name)->rows == 768);
  CHECK(std::ranges::find(rows[1][1], expanding, &Parameter::name)->rows == 256);

  const std::vector<Layout> layers = parts(SplitMode::Layer);
  CHECK(count_parameters(layers[1]) == count_parameters({layout[4]}));
  CHECK(count_parameters(layers[0]) == count_parameters(layout) - count_parameters({layout[4]}));
}

TEST_CASE("a vocabulary's padding is nobody's share", "[SPLIT-2]") {
  const Layout layout =
      model_layout(ModelShape{.layers = 1, .heads = 1, .width = 2, .context = 2, .vocabulary = 5});
  CHECK(ModelSplit(layout, SplitMode::Row, {40, 1}).entries() == Counts{0});
}

}  // namespace
}  // namespace troupe::train
