// cuBLASLt for tests: a column-major multiplication in plain loops, which holds its caller to cublasLt.h.

#include <troupe/compute/tensor.hpp>

#include <cublasLt.h>

#include <cmath>
#include <cstring>
#include <numbers>
#include <vector>

#include "gpu/emulator/emulator.hpp"

namespace troupe::emulator {
namespace {

using compute::BFloat16;

struct Layout {
  cudaDataType type;
  std::int64_t rows;
  std::int64_t cols;
  std::int64_t leading;
  std::int32_t batches = 1;
  std::int64_t batch_stride = 0;

  [[nodiscard]] float read(const void* data, std::int64_t at) const {
    return type == CUDA_R_16BF ? static_cast<const BFloat16*>(data)[at].value()
                               : static_cast<const float*>(data)[at];
  }
  void write(void* data, std::int64_t at, float value) const {
    if (type == CUDA_R_16BF) static_cast<BFloat16*>(data)[at] = BFloat16::from(value);
    if (type == CUDA_R_32F) static_cast<float*>(data)[at] = value;
  }
  [[nodiscard]] std::int64_t index(int batch, std::int64_t row, std::int64_t col) const {
    return batch * batch_stride + col * leading + row;
  }
};

struct Operation {
  std::int32_t transpose_a = CUBLAS_OP_N;
  std::int32_t transpose_b = CUBLAS_OP_N;
  std::uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
  void* aux = nullptr;
  std::int64_t aux_leading = 0;
};

/// Also serves as the algorithm, which is valid for just what the preference promised.
struct Preference {
  std::uint64_t workspace = 0;
  std::uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::uint32_t alignments[4] = {256, 256, 256, 256};
};
static_assert(sizeof(Preference) <= sizeof(cublasLtMatmulAlgo_t));

template <class Object, class Handle, class... Fields>
cublasStatus_t create_object(Handle* handle, Fields... fields) {
  *handle = reinterpret_cast<Handle>(new Object{fields...});
  ++counts().creations;
  return CUBLAS_STATUS_SUCCESS;
}

template <class Object>
Object& object_of(void* handle) {
  return *static_cast<Object*>(handle);
}

template <class Object>
cublasStatus_t destroy_object(void* handle) {
  delete static_cast<Object*>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

template <class Field>
cublasStatus_t assign_field(Field& field, const void* value, std::size_t bytes) {
  require(bytes == sizeof(Field), "a cuBLAS attribute has the size of its documented type");
  std::memcpy(static_cast<void*>(&field), value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

/// The vectors of a matrix along the summed dimension, one after another.
std::vector<float> gather(const Layout& layout, const void* data, int batch, bool sum_along_rows) {
  std::vector<float> values(layout.rows * layout.cols);
  for (std::int64_t col = 0; col < layout.cols; ++col) {
    for (std::int64_t row = 0; row < layout.rows; ++row) {
      values[sum_along_rows ? col * layout.rows + row : row * layout.cols + col] =
          layout.read(data, layout.index(batch, row, col));
    }
  }
  return values;
}

double apply_epilogue(const Operation& operation, const Layout& d, std::int64_t row, std::int64_t col,
                      double x) {
  const auto tanh_gelu = [](double at) {
    return at / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (at + 0.044715 * at * at * at)));
  };
  const std::int64_t in_aux = col * operation.aux_leading + row;
  if ((operation.epilogue & CUBLASLT_EPILOGUE_BIAS) != 0) x += d.read(operation.bias, row);
  if (operation.epilogue == CUBLASLT_EPILOGUE_GELU_AUX_BIAS) {
    d.write(operation.aux, in_aux, static_cast<float>(x));
    return tanh_gelu(x);
  }
  if (operation.epilogue == CUBLASLT_EPILOGUE_DGELU) {
    const double at = d.read(operation.aux, in_aux);
    return x * (tanh_gelu(at + 1e-5) - tanh_gelu(at - 1e-5)) / 2e-5;
  }
  return x;
}

/// D = epilogue(alpha * op(A) * op(B) + beta * C).
struct Multiplication {
  Operation operation;
  Layout a, b, c, d;
  const void* a_data = nullptr;
  const void* b_data = nullptr;
  const void* c_data = nullptr;
  void* d_data = nullptr;
  float alpha = 1;
  float beta = 0;

  [[nodiscard]] bool a_transposed() const { return operation.transpose_a == CUBLAS_OP_T; }
  [[nodiscard]] bool b_transposed() const { return operation.transpose_b == CUBLAS_OP_T; }
  [[nodiscard]] std::int64_t depth() const { return a_transposed() ? a.rows : a.cols; }

  void check() const {
    require(d.rows == (a_transposed() ? a.cols : a.rows) && d.cols == (b_transposed() ? b.rows : b.cols) &&
                depth() == (b_transposed() ? b.cols : b.rows) && c.rows == d.rows && c.cols == d.cols,
            "a multiplication's shapes agree");
    require(a.type == b.type && c.type == d.type && (d.type == a.type || d.type == CUDA_R_32F),
            "a multiplication's types are a documented combination");
    require(a.batches == d.batches && b.batches == d.batches && c.batches == d.batches, "batch counts agree");
    require((operation.epilogue & CUBLASLT_EPILOGUE_BIAS) == 0 || operation.bias != nullptr,
            "a bias epilogue has a bias");
    require(!uses_aux() || (operation.aux != nullptr && operation.aux_leading % 8 == 0 &&
                            operation.aux_leading >= d.rows),
            "GELU's input has a leading dimension that covers the rows and is a multiple of 8");
  }

  [[nodiscard]] bool uses_aux() const {
    return operation.epilogue == CUBLASLT_EPILOGUE_GELU_AUX_BIAS ||
           operation.epilogue == CUBLASLT_EPILOGUE_DGELU;
  }

  bool operator()() const {
    const std::int64_t terms = depth();
    for (int batch = 0; batch < d.batches; ++batch) {
      const std::vector<float> left = gather(a, a_data, batch, a_transposed());
      const std::vector<float> right = gather(b, b_data, batch, !b_transposed());
      for (std::int64_t col = 0; col < d.cols; ++col) {
        for (std::int64_t row = 0; row < d.rows; ++row) {
          double sum = 0;
          for (std::int64_t k = 0; k < terms; ++k) sum += left[row * terms + k] * right[col * terms + k];
          sum = alpha * sum + (beta == 0 ? 0 : beta * c.read(c_data, c.index(batch, row, col)));
          d.write(d_data, d.index(batch, row, col),
                  static_cast<float>(apply_epilogue(operation, d, row, col, sum)));
        }
      }
    }
    return true;
  }
};

bool is_multiple(const void* address, std::uintptr_t of) {
  return reinterpret_cast<std::uintptr_t>(address) % of == 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {

std::size_t cublasLtGetVersion() { return CUBLAS_VERSION; }
const char* cublasLtGetStatusString(cublasStatus_t /*status*/) { return "a stand-in's failure"; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return create_object<int>(handle); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy_object<int>(handle); }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* handle, cublasComputeType_t sums,
                                        cudaDataType_t scale) {
  require(sums == CUBLAS_COMPUTE_32F && scale == CUDA_R_32F, "sums are taken in true fp32");
  return create_object<Operation>(handle);
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) {
  return destroy_object<Operation>(handle);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t attribute, const void* value,
                                              std::size_t bytes) {
  auto& operation = object_of<Operation>(handle);
  if (attribute == CUBLASLT_MATMUL_DESC_TRANSA) return assign_field(operation.transpose_a, value, bytes);
  if (attribute == CUBLASLT_MATMUL_DESC_TRANSB) return assign_field(operation.transpose_b, value, bytes);
  if (attribute == CUBLASLT_MATMUL_DESC_EPILOGUE) return assign_field(operation.epilogue, value, bytes);
  if (attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER) return assign_field(operation.bias, value, bytes);
  if (attribute == CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER)
    return assign_field(operation.aux, value, bytes);
  if (attribute == CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD)
    return assign_field(operation.aux_leading, value, bytes);
  rule_broken("the stand-in knows each attribute of a multiplication");
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* handle, cudaDataType type,
                                          std::uint64_t rows, std::uint64_t cols, std::int64_t leading) {
  require(rows > 0 && cols > 0 && static_cast<std::uint64_t>(leading) >= rows,
          "a matrix is not empty, and its leading dimension covers its rows");
  return create_object<Layout>(handle, type, static_cast<std::int64_t>(rows), static_cast<std::int64_t>(cols),
                               leading);
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t handle) {
  return destroy_object<Layout>(handle);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                                cublasLtMatrixLayoutAttribute_t attribute, const void* value,
                                                std::size_t bytes) {
  auto& layout = object_of<Layout>(handle);
  if (attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) return assign_field(layout.batches, value, bytes);
  require(attribute == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
          "the stand-in knows each attribute of a matrix");
  return assign_field(layout.batch_stride, value, bytes);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* handle) {
  return create_object<Preference>(handle);
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t handle) {
  return destroy_object<Preference>(handle);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, std::size_t bytes) {
  auto& preference = object_of<Preference>(handle);
  if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
    return assign_field(preference.workspace, value, bytes);
  if (attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
    return assign_field(preference.reductions, value, bytes);
  const int matrix = attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
  require(matrix >= 0 && matrix < 4, "the stand-in knows each preference");
  return assign_field(preference.alignments[matrix], value, bytes);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int /*wanted*/,
                                              cublasLtMatmulHeuristicResult_t results[], int* found) {
  const Multiplication gemm{object_of<Operation>(operation), object_of<Layout>(a), object_of<Layout>(b),
                            object_of<Layout>(c), object_of<Layout>(d)};
  gemm.check();
  require(gemm.d.type == CUDA_R_32F ||
              object_of<Preference>(preference).reductions == CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE,
          "partial sums are never rounded to bf16");
  *found = 0;
  if (controls().cublas_refuses_epilogues && gemm.operation.epilogue != CUBLASLT_EPILOGUE_DEFAULT) {
    return gemm.uses_aux() ? CUBLAS_STATUS_NOT_SUPPORTED : CUBLAS_STATUS_SUCCESS;  // Its two ways to say no.
  }
  *found = 1;
  results[0] = {};
  std::memcpy(&results[0].algo, static_cast<const void*>(preference), sizeof(Preference));
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation, const void* alpha,
                              const void* a_data, cublasLtMatrixLayout_t a, const void* b_data,
                              cublasLtMatrixLayout_t b, const void* beta, const void* c_data,
                              cublasLtMatrixLayout_t c, void* d_data, cublasLtMatrixLayout_t d,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              std::size_t workspace_bytes, cudaStream_t stream) {
  if (status_of(stream) != cudaSuccess) return CUBLAS_STATUS_EXECUTION_FAILED;
  const Multiplication gemm{object_of<Operation>(operation),
                            object_of<Layout>(a),
                            object_of<Layout>(b),
                            object_of<Layout>(c),
                            object_of<Layout>(d),
                            a_data,
                            b_data,
                            c_data,
                            d_data,
                            *static_cast<const float*>(alpha),
                            *static_cast<const float*>(beta)};
  gemm.check();
  Preference promised;
  std::memcpy(static_cast<void*>(&promised), algorithm, sizeof promised);
  require(is_multiple(a_data, promised.alignments[0]) && is_multiple(b_data, promised.alignments[1]) &&
              is_multiple(c_data, promised.alignments[2]) && is_multiple(d_data, promised.alignments[3]),
          "matrices are as aligned as the heuristic was told");
  require(is_multiple(workspace, 256) && workspace_bytes >= promised.workspace,
          "the workspace is as promised");
  if (gemm.uses_aux()) ++counts().gelu_epilogues;
  enqueue(stream, gemm, "stand_in_cublas_gemm");
  return CUBLAS_STATUS_SUCCESS;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

}  // namespace troupe::emulator
