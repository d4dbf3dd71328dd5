// cuBLAS is column-major, and its epilogues work only so. A row-major matrix read as column-major is its
// own transpose, so it is asked for transpose(output) = transpose(right) * transpose(left): its A is our
// right, and its B our left.

#include "matmul.hpp"

#include <troupe/runtime/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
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
               "describe a product");
}

/// At most 256, the most that cuBLAS can use. Null has that too.
std::uint32_t alignment_of(const void* address) {
  return 1U << std::countr_zero(reinterpret_cast<std::uintptr_t>(address) | 256U);
}

const void* addend_or_output(const Product& product) {
  return product.addend ? product.addend : product.output.data;
}

/// Everything that the choice of a kernel depends on.
struct ProductShape {
  std::array<MatrixLayout, 3> layouts;
  std::size_t batches;
  Epilogue epilogue;
  std::array<std::uint32_t, 6> alignments;

  auto operator<=>(const ProductShape&) const = default;
};

ProductShape shape_of(const Product& product) {
  return {
      {product.left.layout, product.right.layout, product.output.layout},
      product.batches,
      product.epilogue,
      {alignment_of(product.left.data), alignment_of(product.right.data), alignment_of(product.output.data),
       alignment_of(addend_or_output(product)), alignment_of(product.bias), alignment_of(product.pre_gelu)}};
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

CublasOwned<cublasLtMatmulDesc_t> make_operation(const Product& product) {
  cublasLtMatmulDesc_t handle = nullptr;
  check_cublas(cublas().create_operation(&handle, CUBLAS_COMPUTE_32F, CUDA_R_32F), "describe a product");
  CublasOwned<cublasLtMatmulDesc_t> owned{handle, cublas().destroy_operation};
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    set_attribute(cublas().set_on_operation, owned, attribute, value);
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, std::int32_t{product.right.layout.transposed ? CUBLAS_OP_T : CUBLAS_OP_N});
  set(CUBLASLT_MATMUL_DESC_TRANSB, std::int32_t{product.left.layout.transposed ? CUBLAS_OP_T : CUBLAS_OP_N});
  set(CUBLASLT_MATMUL_DESC_EPILOGUE, cublas_epilogue(product.epilogue));
  if (product.pre_gelu) {
    set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, static_cast<std::int64_t>(product.output.layout.row_stride));
  }
  return owned;
}

CublasOwned<cublasLtMatmulPreference_t> make_preference(const Product& product) {
  cublasLtMatmulPreference_t handle = nullptr;
  check_cublas(cublas().create_preference(&handle), "describe a product");
  CublasOwned<cublasLtMatmulPreference_t> owned{handle, cublas().destroy_preference};
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    set_attribute(cublas().set_on_preference, owned, attribute, value);
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{cublas_workspace_bytes});
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(product.right.data));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(product.left.data));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(addend_or_output(product)));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(product.output.data));
  if (product.output.layout.type == compute::DType::BF16) {
    // The other ways to split a sum keep its parts in the output's type.
    set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  }
  return owned;
}

class ProductPlan {
 public:
  ProductPlan(cublasLtHandle_t handle, const Product& product)
      : operation_{make_operation(product)},
        a_{make_layout(product.right.layout, product.batches)},
        b_{make_layout(product.left.layout, product.batches)},
        output_{make_layout(product.output.layout, product.batches)} {
    point_epilogue_at(product);  // The heuristic looks at the alignment of these addresses.
    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    const cublasStatus_t status =
        cublas().suggest(handle, operation_.get(), a_.get(), b_.get(), output_.get(), output_.get(),
                         make_preference(product).get(), 1, &best, &found);
    const bool epilogue_refused = status == CUBLAS_STATUS_INVALID_VALUE && product.epilogue != Epilogue::None;
    if (status == CUBLAS_STATUS_NOT_SUPPORTED || epilogue_refused) return;
    check_cublas(status, "plan a product");
    if (found > 0 && best.state == CUBLAS_STATUS_SUCCESS) algorithm_ = best.algo;
  }

  [[nodiscard]] bool try_run(cublasLtHandle_t handle, const Product& product, void* workspace,
                             cudaStream_t stream) {
    if (!algorithm_) return false;
    point_epilogue_at(product);
    const float addend_weight = product.addend ? 1 : 0;
    const cublasStatus_t status = cublas().multiply(
        handle, operation_.get(), &product.scale, product.right.data, a_.get(), product.left.data, b_.get(),
        &addend_weight, addend_or_output(product), output_.get(), product.output.data, output_.get(),
        &*algorithm_, workspace, cublas_workspace_bytes, stream);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return false;
    check_cublas(status, "multiply");
    return true;
  }

 private:
  void point_epilogue_at(const Product& product) {
    if (product.bias)
      set_attribute(cublas().set_on_operation, operation_, CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias);
    if (product.pre_gelu) {
      set_attribute(cublas().set_on_operation, operation_, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER,
                    product.pre_gelu);
    }
  }

  CublasOwned<cublasLtMatmulDesc_t> operation_;
  CublasOwned<cublasLtMatrixLayout_t> a_;
  CublasOwned<cublasLtMatrixLayout_t> b_;
  CublasOwned<cublasLtMatrixLayout_t> output_;
  std::optional<cublasLtMatmulAlgo_t> algorithm_;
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

struct Matmul::State {
  cudaStream_t stream;
  CublasOwned<cublasLtHandle_t> handle = make_cublas_handle();
  compute::Buffer workspace = allocate_buffer(cublas_workspace_bytes, compute::Memory::Device);
  std::map<ProductShape, ProductPlan> plans;
};

Matmul::Matmul(const Queue& queue) : state_{std::make_unique<State>(queue.stream())} {}

Matmul::~Matmul() = default;

bool Matmul::try_run(const Product& product) {
  cublasLtHandle_t handle = state_->handle.get();
  ProductPlan& plan = state_->plans.try_emplace(shape_of(product), handle, product).first->second;
  return plan.try_run(handle, product, address_of(state_->workspace), state_->stream);
}

void Matmul::run(const Product& product) {
  if (try_run(product)) return;
  throw Unsupported{fmt::format("cuBLAS has no kernel to multiply {} by {} into {} on this GPU",
                                describe_matrix(product.left), describe_matrix(product.right),
                                describe_matrix(product.output))};
}

}  // namespace troupe::gpu
