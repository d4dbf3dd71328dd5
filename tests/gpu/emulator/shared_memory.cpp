// The driver's functions for memory that processes share. An allocation is a file in memory, so it lasts as
// long as any process has it, as on a GPU. What another process made is mapped read-only.
//
// EMULATOR_SHARED_BYTES bounds what one process can make.

#include <cuda.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <string>

#include "emulator.hpp"

namespace troupe::emulator {
namespace {

constexpr std::size_t shared_granularity = std::size_t{2} << 20U;

struct SharedAllocation {
  int file = -1;
  std::size_t bytes = 0;
  bool is_imported = false;
};

std::atomic<std::size_t> shared_bytes_made = 0;

// NOLINTBEGIN(*-no-int-to-ptr): CUDA passes these as numbers.
SharedAllocation& allocation_of(CUmemGenericAllocationHandle handle) {
  return *reinterpret_cast<SharedAllocation*>(handle);
}
void* pointer_to(CUdeviceptr address) { return reinterpret_cast<void*>(address); }
// NOLINTEND(*-no-int-to-ptr)

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {

CUresult cuMemGetAllocationGranularity(std::size_t* bytes, const CUmemAllocationProp* /*properties*/,
                                       CUmemAllocationGranularity_flags /*option*/) {
  *bytes = shared_granularity;
  return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, std::size_t bytes,
                     const CUmemAllocationProp* properties, unsigned long long /*flags*/) {
  require(bytes > 0 && bytes % shared_granularity == 0, "cuMemCreate takes whole pages");
  require(properties->requestedHandleTypes == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
          "memory to share says so");
  const char* limit = std::getenv("EMULATOR_SHARED_BYTES");
  if (limit != nullptr && shared_bytes_made + bytes > std::stoull(limit)) return CUDA_ERROR_OUT_OF_MEMORY;
  const int file = memfd_create("emulated-gpu", MFD_CLOEXEC);
  require(ftruncate(file, static_cast<off_t>(bytes)) == 0, "the emulator has memory");
  shared_bytes_made += bytes;
  *handle = reinterpret_cast<CUmemGenericAllocationHandle>(new SharedAllocation{file, bytes});
  return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  const SharedAllocation* allocation = &allocation_of(handle);
  if (!allocation->is_imported) shared_bytes_made -= allocation->bytes;
  close(allocation->file);
  delete allocation;
  return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void* shared, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType /*type*/, unsigned long long /*flags*/) {
  require(!allocation_of(handle).is_imported, "only the maker of memory exports it");
  *static_cast<int*>(shared) = fcntl(allocation_of(handle).file, F_DUPFD_CLOEXEC, 0);
  return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* shared,
                                        CUmemAllocationHandleType /*type*/) {
  const int file = fcntl(static_cast<int>(reinterpret_cast<std::uintptr_t>(shared)), F_DUPFD_CLOEXEC, 0);
  struct stat status{};
  require(fstat(file, &status) == 0, "memory is imported from an open descriptor");
  *handle = reinterpret_cast<CUmemGenericAllocationHandle>(
      new SharedAllocation{file, static_cast<std::size_t>(status.st_size), true});
  return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr* address, std::size_t bytes, std::size_t /*alignment*/,
                             CUdeviceptr /*wanted*/, unsigned long long /*flags*/) {
  *address =
      reinterpret_cast<CUdeviceptr>(mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, std::size_t bytes) {
  munmap(pointer_to(address), bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, std::size_t bytes, std::size_t /*offset*/,
                  CUmemGenericAllocationHandle handle, unsigned long long /*flags*/) {
  const SharedAllocation& allocation = allocation_of(handle);
  require(bytes == allocation.bytes, "cuMemMap maps a whole allocation");
  const int access = allocation.is_imported ? PROT_READ : PROT_READ | PROT_WRITE;
  require(mmap(pointer_to(address), bytes, access, MAP_SHARED | MAP_FIXED, allocation.file, 0) != MAP_FAILED,
          "the emulator can map memory");
  return CUDA_SUCCESS;
}

/// Until this, the memory is not the GPU's.
CUresult cuMemSetAccess(CUdeviceptr address, std::size_t bytes, const CUmemAccessDesc* /*access*/,
                        std::size_t /*count*/) {
  add_device_memory(pointer_to(address), bytes);
  return CUDA_SUCCESS;
}

/// It does not wait for the streams, so work that still uses the memory faults.
CUresult cuMemUnmap(CUdeviceptr address, std::size_t bytes) {
  remove_device_memory(pointer_to(address));
  mprotect(pointer_to(address), bytes, PROT_NONE);
  return CUDA_SUCCESS;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

}  // namespace troupe::emulator
