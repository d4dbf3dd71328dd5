#include <troupe/compute/device.hpp>
#include <troupe/runtime/error.hpp>

namespace troupe::compute {

void Device::copy(Stream stream, const Tensor& from, const Tensor& to) {
  if (from.type != to.type || from.size() != to.size()) {
    throw InvalidArgument{"cannot copy " + to_string(from) + " to " + to_string(to)};
  }
  if (from.size() != 0) copy_bytes(stream, from.data, to.data, from.bytes());
}

}  // namespace troupe::compute
