#pragma once

#include <troupe/train/gang.hpp>

#include "trainer/model_plan.hpp"

#include <span>
#include <string>
#include <vector>

namespace troupe::train {

/// Such as "1 row" or "2 rows".
[[nodiscard]] std::string counted(std::uint64_t count, std::string_view noun);

/// Such as "2 workers on 1 node, CPU (AVX2, 1 thread)", for a run with so many models.
[[nodiscard]] std::string describe_workers(const Gang& gang, std::size_t models);

/// What is trained where, and then a sentence on each setting that does less than one might think.
[[nodiscard]] std::vector<std::string> opening_notices(std::span<const ModelPlan> models,
                                                       const std::string& data, const Gang& gang);

}  // namespace troupe::train
