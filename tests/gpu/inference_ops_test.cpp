// What a CUDA device must do for the inference engine. These run on the emulator, and on a real GPU.

#include <troupe/compute/ops/paged_attention.hpp>
#include <troupe/compute/ops/replay.hpp>
#include <troupe/compute/ops/sample.hpp>
#include <troupe/gpu/cuda.hpp>

#include <catch2/catch.hpp>

#include <cfloat>
#include <cmath>
#include <random>

#include "compute/twin_trial.hpp"
#include "gpu/scoped_variable.hpp"

namespace troupe::gpu {
namespace {

using compute::DType;
using compute::SampleSettings;
using testing::Trial;

/// Samples the same logits once with each of the settings. The comparison's tolerance could hide a wrong id,
/// so this returns the ids: the chosen one of each row, and then its alternatives.
std::vector<float> sampled_ids(Trial& trial, const std::vector<float>& logits,
                               const std::vector<SampleSettings>& settings) {
  std::vector<float> rows;
  std::vector<float> numbers;
  for (const SampleSettings& row : settings) {
    rows.insert(rows.end(), logits.begin(), logits.end());
    numbers.insert(numbers.end(), {row.temperature, row.top_k, row.top_p, row.draw, row.reported_temperature,
                                   row.alternatives});
  }
  const compute::Sample op{trial.opaque(settings.size(), logits.size(), rows),
                           trial.upload(DType::F32, settings.size(), compute::sample_settings_cols, numbers),
                           trial.uniform(DType::F32, settings.size(), compute::sample_result_cols),
                           logits.size()};
  trial.device().run(op);
  const std::vector<float> results = trial.download(op.results);
  std::vector<float> ids;
  for (std::size_t at = 0; at < results.size(); at += 2) ids.push_back(results[at]);
  return ids;
}

void check_sampled_ids(compute::Device& device, DType type, const std::vector<float>& logits,
                       const std::vector<SampleSettings>& settings) {
  std::vector<std::vector<float>> ids;
  testing::compare_with_twin(device, type,
                             [&](Trial& trial) { ids.push_back(sampled_ids(trial, logits, settings)); });
  CHECK(ids.at(0) == ids.at(1));
}

TEST_CASE("sampling picks exactly the reference's tokens", "[kernels]") {
  const auto device = open_cuda_device();
  const DType type = GENERATE(DType::F32, DType::BF16);
  std::mt19937 random{3};
  std::vector<float> logits(1544);
  std::vector<SampleSettings> settings;
  for (const float draw : {0.0F, 0.4137F, 0.9991F}) {
    settings.insert(settings.end(), {{0.8F, 0, 1, draw, 1, 20},
                                     {1, 1, 1, draw},
                                     {3, 700, 1, draw},
                                     {1.5F, 0, 0.93F, draw},
                                     {2, 601, 0.77F, draw, 2, 2}});
  }

  SECTION("from logits that use all their bits") {
    const float mean = GENERATE(0.0F, -30.0F);
    for (float& logit : logits) logit = std::normal_distribution<float>{mean, 3}(random);
  }
  SECTION("from zeros of both signs, which rank by id") {
    for (float& logit : logits) logit = random() % 2 == 0 ? 0.0F : -0.0F;
  }
  SECTION("when all but a few are masked, even at a tiny temperature") {
    std::ranges::fill(logits, -FLT_MAX / 2);
    logits[600] = 1;
    logits[1100] = logits[1543] = 2;
    settings = {{1, 0, 1, 0}, {1, 9, 1, 0.9999F}, {1, 0, 0.99F, 0.5F}, {1e-2F, 0, 1, 0.7F, 1, 3}};
  }
  check_sampled_ids(*device, type, logits, settings);
}

TEST_CASE("a replayed decoding step follows the positions and draws on the GPU", "[kernels][GRAPH-1]") {
  const testing::ScopedVariable graphs{"TROUPE_CUDA_GRAPHS", "1"};
  const auto device = open_cuda_device(
      0, [](const std::string& warning) { CHECK_THAT(warning, !Catch::Contains("CUDA graph")); });
  const DType type = GENERATE(DType::F32, DType::BF16);
  const std::size_t window = GENERATE(0U, 5U);
  testing::compare_with_twin(*device, type, [&](Trial& trial) {
    const compute::Heads heads{2, 1, 16};
    const std::size_t page_cols = compute::page_tokens * heads.key_cols();
    const compute::PagedRows rows{heads,
                                  trial.working(2, heads.qkv_cols()),
                                  trial.upload(DType::I32, 1, 2, {0, 1}),
                                  trial.upload(DType::I32, 1, 2, {0, 0}),
                                  trial.upload(DType::I32, 2, 3, {4, 1, 0, 2, 3, 0}),
                                  {trial.opaque(5, page_cols), trial.opaque(5, page_cols)}};
    const compute::AttendToPages attend{rows, window, trial.working(2, heads.query_cols()), {}};
    const compute::Sample sample{trial.working(1, 8),
                                 trial.uniform(DType::F32, 1, compute::sample_settings_cols),
                                 trial.uniform(DType::F32, 1, compute::sample_result_cols), 8};
    compute::Device& on = trial.device();
    const std::function<void()> step = [&] {
      on.run(compute::StoreInPages{rows});
      on.run(attend);
      on.run(sample);
    };
    const auto copy = [&](const compute::Tensor& from, const compute::Tensor& to) {
      on.copy(compute::Stream::Compute, from, to);
    };

    std::unique_ptr<compute::Recording> recording;
    for (int index = 0; index < 19; ++index) {
      // The first sequence grows into a second page. The other is padding, then joins, and then leaves.
      const auto position = static_cast<float>(index);
      copy(trial.upload(DType::I32, 1, 2, {position, index >= 4 && index < 12 ? position - 4 : -1}),
           rows.positions);
      copy(trial.working(2, heads.qkv_cols(), 2), rows.qkv);
      copy(trial.upload(DType::F32, 1, compute::sample_settings_cols,
                        {1, index == 18 ? 3.0F : 0, 1, position / 19, 1, 0}),
           sample.settings);
      if (&on == device.get()) {
        on.run(compute::Replay{&recording, &step});
      } else {
        step();
      }
      copy(attend.output, trial.working(2, heads.query_cols()));
      copy(sample.results, trial.uniform(DType::F32, 1, compute::sample_result_cols));
    }
  });
}

TEST_CASE("attending from the middle of a page keeps the tokens after it", "[kernels][PAGES-1]") {
  testing::compare_with_twin(*open_cuda_device(), DType::BF16, [](Trial& trial) {
    const compute::Heads heads{1, 1, 16};
    const std::size_t page_cols = compute::page_tokens * heads.key_cols();
    const compute::PagedRows rows{heads,
                                  trial.working(3, heads.qkv_cols()),
                                  trial.upload(DType::I32, 1, 3, {0, 1, 2}),
                                  trial.upload(DType::I32, 1, 3, {2, 0, 1}),
                                  trial.upload(DType::I32, 3, 1, {0, 0, 0}),
                                  {trial.opaque(1, page_cols), trial.opaque(1, page_cols)}};
    trial.device().run(compute::StoreInPages{rows});
    trial.device().run(compute::AttendToPages{rows, 0, trial.working(3, heads.query_cols()), {}});
  });
}

}  // namespace
}  // namespace troupe::gpu
