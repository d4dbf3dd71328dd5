#include "trainer/run_notices.hpp"

#include <troupe/compute/cpu_device.hpp>

#include "trainer/rank_shares.hpp"

#include <fmt/format.h>

#include <set>

namespace troupe::train {

std::string counted(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string describe_workers(const Gang& gang, std::size_t models) {
  const std::vector<NodeId>& nodes = gang.nodes();
  return fmt::format("{}{} on {}, {}", models == 1 ? "" : fmt::format("{} groups of ", models),
                     counted(nodes.size(), "worker"),
                     counted(std::set(nodes.begin(), nodes.end()).size(), "node"), gang.device_name());
}

std::vector<std::string> opening_notices(std::span<const ModelPlan> models, const std::string& data,
                                         const Gang& gang) {
  const ModelPlan& plan = models.front();
  const RunConfig& run = plan.run;
  const ModelSpec spec = plan.spec();
  const Layout layout = model_layout(spec);
  const std::size_t trained = count_parameters(trained_part(layout));
  std::vector<std::string> notices{fmt::format(
      "Training {} parameters{} on {}: {}, ZeRO stage {}{}{}", trained,
      spec.adapter ? fmt::format(" of LoRA, beside {} frozen ones,", count_parameters(layout) - trained) : "",
      data, describe_workers(gang, models.size()), run.zero_stage,
      run.tensor_parallel > 1 ? fmt::format(", in tensor groups of {}", run.tensor_parallel) : "",
      run.precision == Precision::Bf16 ? ", in bf16" : "")};
  const auto add_if = [&](bool applies, const std::string& sentence) {
    if (applies) notices.push_back(sentence);
  };
  add_if(!run.tensor_split.empty(),
         fmt::format("The workers take {} sequences of each batch", fmt::join(batch_shares(run), ", ")));
  add_if(!plan.on_gpu && run.precision == Precision::Bf16 && !compute::has_bf16_instructions(),
         "This CPU has no bf16 instructions, so bf16 is emulated: it rounds as a GPU would, and is slower "
         "than fp32");
  add_if(plan.optimizer.schedule == Schedule::Constant && plan.optimizer.final_learning_rate,
         "optimizer.final_learning_rate has no effect, because optimizer.schedule is \"constant\"");
  add_if(run.tensor_parallel > spec.shape.key_value_heads(),
         fmt::format(
             "The model has {}, fewer than run.tensor_parallel, so only its feed-forward layers are divided",
             counted(spec.shape.key_value_heads(), "key-value head")));
  add_if(run.offload && !plan.on_gpu, "run.offload saves no memory on a CPU, whose memory is the host's");
  add_if(run.reduce_precision == Precision::Bf16 && plan.data_ranks() == 1,
         "run.reduce_precision has no effect, because no workers share a batch");
  return notices;
}

}  // namespace troupe::train
