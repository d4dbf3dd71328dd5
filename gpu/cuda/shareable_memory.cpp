#include "shareable_memory.hpp"

#include <troupe/runtime/error.hpp>

#include <cuda.h>
#include <fcntl.h>
#include <fmt/core.h>

#include "errors.hpp"
#include "libraries.hpp"

namespace troupe::gpu {
namespace {

/// The CUDA runtime has no such functions, so they come from the driver.
struct SharingFunctions {
  SharedLibrary library = open_nvidia_library("cuda", 1);
  decltype(::cuMemGetAllocationGranularity)* granularity =
      TROUPE_FUNCTION_OF(library, cuMemGetAllocationGranularity);
  decltype(::cuMemCreate)* create = TROUPE_FUNCTION_OF(library, cuMemCreate);
  decltype(::cuMemRelease)* release = TROUPE_FUNCTION_OF(library, cuMemRelease);
  decltype(::cuMemExportToShareableHandle)* export_handle =
      TROUPE_FUNCTION_OF(library, cuMemExportToShareableHandle);
  decltype(::cuMemImportFromShareableHandle)* import_handle =
      TROUPE_FUNCTION_OF(library, cuMemImportFromShareableHandle);
  decltype(::cuMemAddressReserve)* reserve = TROUPE_FUNCTION_OF(library, cuMemAddressReserve);
  decltype(::cuMemAddressFree)* unreserve = TROUPE_FUNCTION_OF(library, cuMemAddressFree);
  decltype(::cuMemMap)* map = TROUPE_FUNCTION_OF(library, cuMemMap);
  decltype(::cuMemUnmap)* unmap = TROUPE_FUNCTION_OF(library, cuMemUnmap);
  decltype(::cuMemSetAccess)* set_access = TROUPE_FUNCTION_OF(library, cuMemSetAccess);
};

const SharingFunctions& sharing() {
  static const SharingFunctions functions;
  return functions;
}

void check_sharing(CUresult status, const std::string& action) {
  if (status == CUDA_SUCCESS) return;
  const std::string message = fmt::format("{} (CUDA driver error {})", action, static_cast<int>(status));
  if (status == CUDA_ERROR_OUT_OF_MEMORY) throw OutOfMemory{message};
  if (status == CUDA_ERROR_NOT_SUPPORTED)
    throw Unsupported{message + ": this GPU cannot share memory between processes"};
  throw_library_failure(message);
}

CUmemAllocationProp shareable_on(int ordinal) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal};
  return properties;
}

class ShareableMemory final : public detail::DeviceMemory {
 public:
  ShareableMemory(int ordinal, CUmemGenericAllocationHandle handle, std::uint64_t bytes)
      : ordinal_{ordinal}, handle_{handle}, bytes_{bytes} {}
  ShareableMemory(const ShareableMemory&) = delete;
  ShareableMemory& operator=(const ShareableMemory&) = delete;

  ~ShareableMemory() override {
    const CurrentGpu current{ordinal_};
    if (is_mapped_) sharing().unmap(address_, bytes_);
    if (address_ != 0) sharing().unreserve(address_, bytes_);
    sharing().release(handle_);
  }

  void map() {
    check_sharing(sharing().reserve(&address_, bytes_, 0, 0, 0), "cannot reserve addresses on the GPU");
    check_sharing(sharing().map(address_, bytes_, 0, handle_, 0), "cannot map a device array");
    is_mapped_ = true;
    const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, ordinal_}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    check_sharing(sharing().set_access(address_, bytes_, &access, 1),
                  "cannot open a device array to the GPU");
  }

  [[nodiscard]] void* data() const override {
    return reinterpret_cast<void*>(address_);
  }  // NOLINT(*-no-int-to-ptr)

  [[nodiscard]] int export_descriptor() const override {
    const CurrentGpu current{ordinal_};
    int descriptor = -1;
    check_sharing(sharing().export_handle(&descriptor, handle_, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0),
                  "cannot share a device array");
    fcntl(descriptor, F_SETFD, FD_CLOEXEC);
    return descriptor;
  }

 private:
  int ordinal_;
  CUmemGenericAllocationHandle handle_;
  std::uint64_t bytes_;
  CUdeviceptr address_ = 0;
  bool is_mapped_ = false;
};

std::unique_ptr<detail::DeviceMemory> mapped(int ordinal, CUmemGenericAllocationHandle handle,
                                             std::uint64_t bytes) {
  auto memory = std::make_unique<ShareableMemory>(ordinal, handle, bytes);
  memory->map();
  return memory;
}

}  // namespace

/// A failure here shows in the call that follows.
CurrentGpu::CurrentGpu(int ordinal) : ordinal_{ordinal} {
  cudaGetDevice(&before_);
  cudaSetDevice(ordinal);
}

CurrentGpu::~CurrentGpu() {
  if (before_ != ordinal_) cudaSetDevice(before_);
}

std::uint64_t shareable_granularity(int ordinal) {
  const CUmemAllocationProp properties = shareable_on(ordinal);
  std::size_t bytes = 0;
  check_sharing(sharing().granularity(&bytes, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
                "cannot read the size of the GPU's pages");
  return bytes;
}

std::unique_ptr<detail::DeviceMemory> allocate_shareable(int ordinal, std::uint64_t bytes) {
  const CurrentGpu current{ordinal};
  const CUmemAllocationProp properties = shareable_on(ordinal);
  CUmemGenericAllocationHandle handle{};
  check_sharing(sharing().create(&handle, bytes, &properties, 0),
                fmt::format("cannot allocate {} MiB on the GPU", bytes >> 20U));
  return mapped(ordinal, handle, bytes);
}

std::unique_ptr<detail::DeviceMemory> map_shareable(int ordinal, int descriptor, std::uint64_t bytes) {
  const CurrentGpu current{ordinal};
  CUmemGenericAllocationHandle handle{};
  // NOLINTNEXTLINE(*-no-int-to-ptr): the descriptor is passed in place of a pointer.
  void* const shared = reinterpret_cast<void*>(static_cast<std::uintptr_t>(descriptor));
  check_sharing(sharing().import_handle(&handle, shared, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
                "cannot take a device array from another process");
  return mapped(ordinal, handle, bytes);
}

}  // namespace troupe::gpu
