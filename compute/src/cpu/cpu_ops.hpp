#pragma once

#include <troupe/compute/device.hpp>

#include "cpu/cpu_context.hpp"

#include <array>

namespace troupe::compute {

/// The tensors of an op that have the working type. One that is changed in place is in both lists.
struct Operands {
  std::array<Tensor*, 4> inputs{};
  std::array<Tensor*, 2> outputs{};
};

/// Gives F32 copies to a kernel in place of its BF16 operands, for as long as this lives.
class WidenedOperands {
 public:
  WidenedOperands(CpuContext& cpu, const Operands& operands);

  /// Rounds what the kernel wrote into the real outputs.
  void store() const;

 private:
  CpuContext& cpu_;
  Operands operands_;
  std::array<Tensor, 2> real_outputs_;
};

/// What each file of ops/ adds its kernels to.
class CpuOps {
 public:
  template <class Op>
  using Kernel = void (*)(CpuContext&, const Op&);

  CpuOps(Device& device, CpuContext& cpu) : device_{device}, cpu_{cpu} {}

  /// For a kernel that takes every type itself.
  template <class Op>
  void add(Kernel<Op> kernel) {
    device_.add_op<Op>([kernel, &cpu = cpu_](const Op& op) { kernel(cpu, op); });
  }

  /// For a kernel that needs some operands to be F32.
  template <class Op>
  void add_in_f32(Kernel<Op> kernel, Operands (*operands_of)(Op&)) {
    device_.add_op<Op>([kernel, operands_of, &cpu = cpu_](Op op) {
      const WidenedOperands widened{cpu, operands_of(op)};
      kernel(cpu, op);
      widened.store();
    });
  }

 private:
  Device& device_;
  CpuContext& cpu_;
};

}  // namespace troupe::compute
