// AdamW, on state that is fp32 or bf16.

#include <troupe/compute/ops/adamw.hpp>

#include <cmath>

#include "cuda_ops.hpp"
#include "kernels/elementwise.cuh"

namespace troupe::gpu::kernels {
namespace {

/// What is the same for all elements. The host works it out in double.
struct AdamWConstants {
  AdamWConstants(const compute::AdamW& op, const compute::RoundingNoise& noise)
      : clip_norm{static_cast<float>(op.clip_norm)},
        first_rate{static_cast<float>(1 - op.beta1)},
        second_rate{static_cast<float>(1 - op.beta2)},
        second_correction{
            static_cast<float>(1 / std::sqrt(1 - std::pow(op.beta2, static_cast<double>(op.step))))},
        epsilon{static_cast<float>(op.epsilon)},
        step_size{
            static_cast<float>(op.learning_rate / (1 - std::pow(op.beta1, static_cast<double>(op.step))))},
        kept_by_decay{static_cast<float>(1 - op.learning_rate * op.weight_decay)},
        weight_noise{noise.for_number(0)},
        first_noise{noise.for_number(1)},
        second_noise{noise.for_number(2)} {}

  float clip_norm;
  float first_rate;
  float second_rate;
  float second_correction;
  float epsilon;
  float step_size;
  float kept_by_decay;
  compute::RoundingNoise weight_noise;
  compute::RoundingNoise first_noise;
  compute::RoundingNoise second_noise;
};

template <class Weight, class Gradient, class Moment>
struct AdamWUpdate {
  Weight* weights;
  const Gradient* gradients;
  Moment* first_moment;
  Moment* second_moment;
  BFloat16* rounded;
  const float* squared_norm;
  AdamWConstants constants;

  template <int N>
  __device__ void apply(std::size_t at) const {
    const float norm = sqrtf(*squared_norm);
    if (!(norm < INFINITY)) return;
    const float clip = fminf(1, constants.clip_norm / (norm + 1e-6F));

    const Pack<N> gradient = load<N>(gradients + at);
    Pack<N> weight = load<N>(weights + at);
    Pack<N> first = load<N>(first_moment + at);
    Pack<N> second = load<N>(second_moment + at);
    for (int i = 0; i < N; ++i) {
      const float clipped = gradient[i] * clip;
      first[i] += constants.first_rate * (clipped - first[i]);
      second[i] += constants.second_rate * (clipped * clipped - second[i]);
      const float denominator = sqrtf(second[i]) * constants.second_correction + constants.epsilon;
      weight[i] = weight[i] * constants.kept_by_decay - constants.step_size * first[i] / denominator;
    }
    store_with_noise(weights, at, weight, constants.weight_noise);
    store_with_noise(first_moment, at, first, constants.first_noise);
    store_with_noise(second_moment, at, second, constants.second_noise);
    if (rounded) store(rounded + at, weight);
  }
};

template <class Weight, class Gradient, class Moment>
void launch_adamw(Queue& queue, const compute::MixedAdamW& mixed) {
  const compute::AdamW& op = mixed.update;
  const AdamWUpdate<Weight, Gradient, Moment> update{
      data_of<Weight>(op.weights),       data_of<Gradient>(op.gradients), data_of<Moment>(op.first_moment),
      data_of<Moment>(op.second_moment), data_of<BFloat16>(op.rounded),   data_of<float>(op.squared_norm),
      AdamWConstants{op, mixed.noise}};
  for_each_element<widest_pack<Weight, Gradient, Moment>>(
      queue, {op.weights, op.gradients, op.first_moment, op.second_moment, op.rounded}, update);
}

/// It also fills `rounded`, so that it serves AdamW too.
void run(Queue& queue, const compute::MixedAdamW& op) {
  with_type(op.update.weights.type, [&]<class Weight>(Weight) {
    with_type(op.update.gradients.type, [&]<class Gradient>(Gradient) {
      with_type(op.update.first_moment.type,
                [&]<class Moment>(Moment) { launch_adamw<Weight, Gradient, Moment>(queue, op); });
    });
  });
}

void run(Queue& queue, const compute::AdamW& op) { run(queue, compute::MixedAdamW{op}); }

}  // namespace

void add_adamw_ops(CudaOps& ops) {
  ops.add<compute::AdamW>(run);
  ops.add<compute::MixedAdamW>(run);
}

}  // namespace troupe::gpu::kernels
