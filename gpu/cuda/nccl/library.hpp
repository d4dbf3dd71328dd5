#pragma once

#include <nccl.h>

#include <string>

#include "libraries.hpp"

namespace troupe::gpu {

/// The functions of NCCL that Troupe calls.
struct Nccl {
  SharedLibrary library = open_nvidia_library("nccl", NCCL_MAJOR);

  decltype(ncclGetVersion)* get_version = TROUPE_FUNCTION_OF(library, ncclGetVersion);
  decltype(ncclGetErrorString)* error_text = TROUPE_FUNCTION_OF(library, ncclGetErrorString);
  decltype(ncclGetLastError)* last_error = TROUPE_FUNCTION_OF(library, ncclGetLastError);
  decltype(ncclGetUniqueId)* new_id = TROUPE_FUNCTION_OF(library, ncclGetUniqueId);
  decltype(ncclCommInitRankConfig)* init = TROUPE_FUNCTION_OF(library, ncclCommInitRankConfig);
  decltype(ncclCommGetAsyncError)* poll = TROUPE_FUNCTION_OF(library, ncclCommGetAsyncError);
  decltype(ncclCommFinalize)* finalize = TROUPE_FUNCTION_OF(library, ncclCommFinalize);
  decltype(ncclCommDestroy)* destroy = TROUPE_FUNCTION_OF(library, ncclCommDestroy);
  decltype(ncclCommAbort)* abort = TROUPE_FUNCTION_OF(library, ncclCommAbort);
  decltype(ncclAllReduce)* all_reduce = TROUPE_FUNCTION_OF(library, ncclAllReduce);
  decltype(ncclReduceScatter)* reduce_scatter = TROUPE_FUNCTION_OF(library, ncclReduceScatter);
  decltype(ncclAllGather)* all_gather = TROUPE_FUNCTION_OF(library, ncclAllGather);

  [[nodiscard]] int version_code() const;

  /// The result's name, the latest detail that NCCL has logged, and the remedy if one is known.
  [[nodiscard]] std::string explain(ncclResult_t result) const;
};

/// Loads the library on first use. Throws NotFound.
[[nodiscard]] const Nccl& nccl();

/// Throws unless the result is success or "in progress".
void check_nccl(ncclResult_t result, const char* action);

}  // namespace troupe::gpu
