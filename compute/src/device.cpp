#include <troupe/compute/device.hpp>
#include <troupe/runtime/error.hpp>

namespace troupe::compute {
namespace {

[[noreturn]] void refuse_kernel(const Device& device, const char* kernel) {
  throw Unsupported{device.name() + " has no kernel " + kernel};
}

}  // namespace

void Device::launch(const CopyColumns& /*kernel*/) { refuse_kernel(*this, "CopyColumns"); }
void Device::launch(const SwiGlu& /*kernel*/) { refuse_kernel(*this, "SwiGlu"); }
void Device::launch(const SwiGluBackward& /*kernel*/) { refuse_kernel(*this, "SwiGluBackward"); }
void Device::launch(const Rotate& /*kernel*/) { refuse_kernel(*this, "Rotate"); }
void Device::launch(const RotateBackward& /*kernel*/) { refuse_kernel(*this, "RotateBackward"); }
void Device::launch(const FillCache& /*kernel*/) { refuse_kernel(*this, "FillCache"); }
void Device::launch(const CachedAttention& /*kernel*/) { refuse_kernel(*this, "CachedAttention"); }

void Device::copy(Stream stream, const Tensor& from, const Tensor& to) {
  if (from.type != to.type || from.size() != to.size()) {
    throw InvalidArgument{"cannot copy " + to_string(from) + " to " + to_string(to)};
  }
  if (from.size() != 0) copy_bytes(stream, from.data, to.data, from.bytes());
}

}  // namespace troupe::compute
