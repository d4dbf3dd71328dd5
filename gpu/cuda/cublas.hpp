#pragma once

#include <cublasLt.h>

#include "libraries.hpp"

namespace troupe::gpu {

/// The functions of cuBLASLt that Troupe calls.
struct Cublas {
  SharedLibrary library = open_nvidia_library("cublasLt", CUBLAS_VER_MAJOR);

  decltype(cublasLtGetVersion)* version = TROUPE_FUNCTION_OF(library, cublasLtGetVersion);
  decltype(cublasLtGetStatusString)* status_text = TROUPE_FUNCTION_OF(library, cublasLtGetStatusString);
  decltype(cublasLtCreate)* create = TROUPE_FUNCTION_OF(library, cublasLtCreate);
  decltype(cublasLtDestroy)* destroy = TROUPE_FUNCTION_OF(library, cublasLtDestroy);
  decltype(cublasLtMatmulDescCreate)* create_operation =
      TROUPE_FUNCTION_OF(library, cublasLtMatmulDescCreate);
  decltype(cublasLtMatmulDescDestroy)* destroy_operation =
      TROUPE_FUNCTION_OF(library, cublasLtMatmulDescDestroy);
  decltype(cublasLtMatmulDescSetAttribute)* set_on_operation =
      TROUPE_FUNCTION_OF(library, cublasLtMatmulDescSetAttribute);
  decltype(cublasLtMatrixLayoutCreate)* create_layout =
      TROUPE_FUNCTION_OF(library, cublasLtMatrixLayoutCreate);
  decltype(cublasLtMatrixLayoutDestroy)* destroy_layout =
      TROUPE_FUNCTION_OF(library, cublasLtMatrixLayoutDestroy);
  decltype(cublasLtMatrixLayoutSetAttribute)* set_on_layout =
      TROUPE_FUNCTION_OF(library, cublasLtMatrixLayoutSetAttribute);
  decltype(cublasLtMatmulPreferenceCreate)* create_preference =
      TROUPE_FUNCTION_OF(library, cublasLtMatmulPreferenceCreate);
  decltype(cublasLtMatmulPreferenceDestroy)* destroy_preference =
      TROUPE_FUNCTION_OF(library, cublasLtMatmulPreferenceDestroy);
  decltype(cublasLtMatmulPreferenceSetAttribute)* set_on_preference =
      TROUPE_FUNCTION_OF(library, cublasLtMatmulPreferenceSetAttribute);
  decltype(cublasLtMatmulAlgoGetHeuristic)* suggest =
      TROUPE_FUNCTION_OF(library, cublasLtMatmulAlgoGetHeuristic);
  decltype(cublasLtMatmul)* multiply = TROUPE_FUNCTION_OF(library, cublasLtMatmul);
};

/// Loads the library on first use. Throws NotFound.
[[nodiscard]] const Cublas& cublas();

void check_cublas(cublasStatus_t status, const char* action);

}  // namespace troupe::gpu
