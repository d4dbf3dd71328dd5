// cuBLAS is column-major, and its epilogues work only so. A row-major matrix read as column-major is its
// own transpose, so it is asked for transpose(output) = transpose(right) * transpose(left): its A is our
// right, and its B our left.

#include "gemm.hpp"

#include <troupe/runtime/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <list>
#include <map>
#include <optional>
#include <type_traits>

#include "cublas.hpp"
#include "handles.hpp"

namespace troupe::gpu {
namespace {

/// What NVIDIA recommends for Hopper and later; earlier GPUs use less of it.
constexpr std::size_t cublas_workspace_bytes = std::size_t{32} << 20U;

template <class Handle>
using CublasOwned = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

/// Sets an attribute. The value's type must be the one that cublasLt.h gives for it.
template <class Setter, class Owner, class Attribute, class Value>
void set_attribute(Setter setter, const Owner& owner, Attribute attribute, const Value& value) {
  check_cublas(setter(owner.get(), attribute, static_cast<const void*>(&value), sizeof(Value)),
               "describe a matrix multiplication");
}

/// At most 256, the most that cuBLAS can use. Null has that too.
std::uint32_t alignment_of(const void* address) {
  return 1U << std::countr_zero(reinterpret_cast<std::uintptr_t>(address) | 256U);
}

const void* addend_or_output(const Gemm& gemm) { return gemm.addend ? gemm.addend : gemm.output.data; }

/// Everything that the choice of a kernel depends on.
struct GemmShape {
  std::array<MatrixLayout, 3> layouts;
  std::size_t batches;
  Epilogue epilogue;
  std::array<std::uint32_t, 6> alignments;

  auto operator<=>(const GemmShape&) const = default;
};

GemmShape shape_of(const Gemm& gemm) {
  return {{gemm.left.layout, gemm.right.layout, gemm.output.layout},
          gemm.batches,
          gemm.epilogue,
          {alignment_of(gemm.left.data), alignment_of(gemm.right.data), alignment_of(gemm.output.data),
           alignment_of(addend_or_output(gemm)), alignment_of(gemm.bias), alignment_of(gemm.pre_gelu)}};
}

CublasOwned<cublasLtMatrixLayout_t> make_layout(const MatrixLayout& layout, std::size_t batches) {
  cublasLtMatrixLayout_t handle = nullptr;
  check_cublas(cublas().create_layout(&handle, layout.type == compute::DType::BF16 ? CUDA_R_16BF : CUDA_R_32F,
                                      layout.cols, layout.rows, static_cast<std::int64_t>(layout.row_stride)),
               "describe a matrix");
  CublasOwned<cublasLtMatrixLayout_t> owned{handle, cublas().destroy_layout};
  if (batches > 1) {
    set_attribute(cublas().set_on_layout, owned, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                  static_cast<std::int32_t>(batches));
    set_attribute(cublas().set_on_layout, owned, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                  static_cast<std::int64_t>(layout.batch_stride));
  }
  return owned;
}

std::uint32_t cublas_epilogue(Epilogue epilogue) {
  constexpr auto codes =
      std::to_array<std::uint32_t>({CUBLASLT_EPILOGUE_DEFAULT, CUBLASLT_EPILOGUE_BIAS,
                                    CUBLASLT_EPILOGUE_GELU_AUX_BIAS, CUBLASLT_EPILOGUE_DGELU});
  return codes.at(static_cast<std::size_t>(epilogue));
}

CublasOwned<cublasLtMatmulDesc_t> make_operation(const Gemm& gemm) {
  cublasLtMatmulDesc_t handle = nullptr;
  check_cublas(cublas().create_operation(&handle, CUBLAS_COMPUTE_32F, CUDA_R_32F),
               "describe a matrix multiplication");
  CublasOwned<cublasLtMatmulDesc_t> owned{handle, cublas().destroy_operation};
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    set_attribute(cublas().set_on_operation, owned, attribute, value);
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, std::int32_t{gemm.right.layout.transposed ? CUBLAS_OP_T : CUBLAS_OP_N});
  set(CUBLASLT_MATMUL_DESC_TRANSB, std::int32_t{gemm.left.layout.transposed ? CUBLAS_OP_T : CUBLAS_OP_N});
  set(CUBLASLT_MATMUL_DESC_EPILOGUE, cublas_epilogue(gemm.epilogue));
  if (gemm.pre_gelu) {
    set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, static_cast<std::int64_t>(gemm.output.layout.row_stride));
  }
  return owned;
}

CublasOwned<cublasLtMatmulPreference_t> make_preference(const Gemm& gemm) {
  cublasLtMatmulPreference_t handle = nullptr;
  check_cublas(cublas().create_preference(&handle), "describe a matrix multiplication");
  CublasOwned<cublasLtMatmulPreference_t> owned{handle, cublas().destroy_preference};
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    set_attribute(cublas().set_on_preference, owned, attribute, value);
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{cublas_workspace_bytes});
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(gemm.right.data));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(gemm.left.data));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(addend_or_output(gemm)));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(gemm.output.data));
  if (gemm.output.layout.type == compute::DType::BF16) {
    // The other ways to split a sum keep its parts in the output's type.
    set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  }
  return owned;
}

class GemmPlan {
 public:
  GemmPlan(cublasLtHandle_t handle, const Gemm& gemm)
      : operation_{make_operation(gemm)},
        a_{make_layout(gemm.right.layout, gemm.batches)},
        b_{make_layout(gemm.left.layout, gemm.batches)},
        output_{make_layout(gemm.output.layout, gemm.batches)} {
    point_epilogue_at(gemm);  // The heuristic looks at the alignment of these addresses.
    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    const cublasStatus_t status =
        cublas().suggest(handle, operation_.get(), a_.get(), b_.get(), output_.get(), output_.get(),
                         make_preference(gemm).get(), 1, &best, &found);
    const bool epilogue_refused = status == CUBLAS_STATUS_INVALID_VALUE && gemm.epilogue != Epilogue::None;
    if (status == CUBLAS_STATUS_NOT_SUPPORTED || epilogue_refused) return;
    check_cublas(status, "plan a matrix multiplication");
    if (found > 0 && best.state == CUBLAS_STATUS_SUCCESS) algorithm_ = best.algo;
  }

  [[nodiscard]] bool try_run(cublasLtHandle_t handle, const Gemm& gemm, void* workspace,
                             cudaStream_t stream) {
    if (!algorithm_) return false;
    point_epilogue_at(gemm);
    const float addend_weight = gemm.addend ? 1 : 0;
    const cublasStatus_t status =
        cublas().multiply(handle, operation_.get(), &gemm.scale, gemm.right.data, a_.get(), gemm.left.data,
                          b_.get(), &addend_weight, addend_or_output(gemm), output_.get(), gemm.output.data,
                          output_.get(), &*algorithm_, workspace, cublas_workspace_bytes, stream);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return false;
    check_cublas(status, "multiply");
    return true;
  }

 private:
  void point_epilogue_at(const Gemm& gemm) {
    if (gemm.bias)
      set_attribute(cublas().set_on_operation, operation_, CUBLASLT_MATMUL_DESC_BIAS_POINTER, gemm.bias);
    if (gemm.pre_gelu) {
      set_attribute(cublas().set_on_operation, operation_, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER,
                    gemm.pre_gelu);
    }
  }

  CublasOwned<cublasLtMatmulDesc_t> operation_;
  CublasOwned<cublasLtMatrixLayout_t> a_;
  CublasOwned<cublasLtMatrixLayout_t> b_;
  CublasOwned<cublasLtMatrixLayout_t> output_;
  std::optional<cublasLtMatmulAlgo_t> algorithm_;
};

/// The plans of the shapes that were used most recently.
class GemmPlanCache {
 public:
  /// The plan lives until the next call.
  [[nodiscard]] GemmPlan& plan_for(cublasLtHandle_t handle, const Gemm& gemm) {
    const GemmShape shape = shape_of(gemm);
    if (const auto known = index_.find(shape); known != index_.end()) {
      newest_first_.splice(newest_first_.begin(), newest_first_, known->second);
      return known->second->plan;
    }
    newest_first_.push_front({shape, GemmPlan{handle, gemm}});
    index_.emplace(shape, newest_first_.begin());
    if (newest_first_.size() > GemmEngine::most_plans) {
      index_.erase(newest_first_.back().shape);
      newest_first_.pop_back();
    }
    return newest_first_.front().plan;
  }

 private:
  struct Entry {
    GemmShape shape;
    GemmPlan plan;
  };

  std::list<Entry> newest_first_;
  std::map<GemmShape, std::list<Entry>::iterator> index_;
};

CublasOwned<cublasLtHandle_t> make_cublas_handle() {
  cublasLtHandle_t handle = nullptr;
  check_cublas(cublas().create(&handle), "start");
  return {handle, cublas().destroy};
}

std::string describe_matrix(const Matrix& matrix) {
  const MatrixLayout& layout = matrix.layout;
  return to_string(compute::Tensor{nullptr, layout.type, layout.rows, layout.cols}) +
         (layout.transposed ? " transposed" : "");
}

}  // namespace

struct GemmEngine::State {
  cudaStream_t stream;
  CublasOwned<cublasLtHandle_t> handle = make_cublas_handle();
  compute::Buffer workspace = allocate_buffer(cublas_workspace_bytes, compute::Memory::Device);
  GemmPlanCache plans;
};

GemmEngine::GemmEngine(const Queue& queue) : state_{std::make_unique<State>(queue.stream())} {}

GemmEngine::~GemmEngine() = default;

bool GemmEngine::try_run(const Gemm& gemm) {
  cublasLtHandle_t handle = state_->handle.get();
  GemmPlan& plan = state_->plans.plan_for(handle, gemm);
  return plan.try_run(handle, gemm, address_of(state_->workspace), state_->stream);
}

void GemmEngine::run(const Gemm& gemm) {
  if (try_run(gemm)) return;
  throw Unsupported{fmt::format("cuBLAS has no kernel to multiply {} by {} into {} on this GPU",
                                describe_matrix(gemm.left), describe_matrix(gemm.right),
                                describe_matrix(gemm.output))};
}

}  // namespace troupe::gpu
