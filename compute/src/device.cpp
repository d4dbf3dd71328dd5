#include <troupe/compute/device.hpp>
#include <troupe/runtime/error.hpp>

namespace troupe::compute {

const std::function<void(const void*)>& Device::kernel_for(std::type_index op, const char* op_name) const {
  const auto found = kernels_.find(op);
  if (found == kernels_.end()) throw Unsupported{name() + " has no kernel " + op_name};
  return found->second;
}

void Device::copy(Stream stream, const Tensor& from, const Tensor& to) {
  if (from.type != to.type || from.size() != to.size()) {
    throw InvalidArgument{"cannot copy " + to_string(from) + " to " + to_string(to)};
  }
  if (from.size() != 0) copy_bytes(stream, from.data, to.data, from.bytes());
}

}  // namespace troupe::compute
