#include "nn/host_transfers.hpp"

#include <cstring>

namespace troupe::train::nn {

HostTransfers::HostTransfers(compute::Device& device, compute::Collective* collective, std::size_t most_bytes)
    : device_{device}, collective_{collective}, done_{device.make_event()} {
  for (Staging& staging : uploads_)
    staging = {device.allocate(most_bytes, compute::Memory::Host), device.make_event()};
}

void HostTransfers::wait_for(compute::Event event) {
  if (collective_ != nullptr) {
    collective_->synchronize(event);
  } else {
    device_.synchronize(event, device_timeout);
  }
}

void HostTransfers::begin_upload() {
  current_ = (current_ + 1) % uploads_.size();
  used_bytes_ = 0;
  wait_for(uploads_.at(current_).sent);
}

void HostTransfers::send(const void* numbers, const compute::Tensor& target) {
  if (target.size() == 0) return;
  const compute::Tensor staged =
      uploads_.at(current_).memory.tensor(target.type, target.rows, target.cols, used_bytes_);
  std::memcpy(staged.data, numbers, target.bytes());
  used_bytes_ += target.bytes();
  device_.copy(compute::Stream::Compute, staged, target);
}

void HostTransfers::end_upload() { device_.record(compute::Stream::Compute, uploads_.at(current_).sent); }

std::span<const float> HostTransfers::download(const compute::Tensor& source) {
  if (download_.bytes() < source.bytes()) download_ = device_.allocate(source.bytes(), compute::Memory::Host);
  const compute::Tensor staged = download_.tensor(source.type, source.rows, source.cols);
  device_.copy(compute::Stream::Compute, source, staged);
  wait_for_kernels();
  return staged.elements<const float>();
}

void HostTransfers::wait_for_kernels() {
  device_.record(compute::Stream::Compute, done_);
  wait_for(done_);
}

}  // namespace troupe::train::nn
