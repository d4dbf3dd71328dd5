#include "gpu/rank_processes.hpp"

#include <troupe/gpu/nccl_settings.hpp>
#include <troupe/runtime/error.hpp>

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>

namespace troupe::testing {
namespace {

void send_text(int socket, const std::string& text) { send(socket, text.data(), text.size(), MSG_NOSIGNAL); }

/// Empty once the other end has closed.
std::string receive_text(int socket) {
  std::array<char, 4096> buffer{};
  const ssize_t size = recv(socket, buffer.data(), buffer.size(), 0);
  return {buffer.data(), size > 0 ? static_cast<std::size_t>(size) : 0};
}

[[noreturn]] void be_rank(int parent, std::size_t rank, std::size_t world,
                          const std::function<std::string(const RankProcess&)>& body) noexcept {
  alarm(300);  // Never outlives a test program that was killed.
  try {
    const auto device =
        gpu::open_cuda_device(rank / gpu::ranks_per_gpu(), [](const std::string& /*warning*/) {});
    send_text(parent, device->introduce({rank}));
    std::vector<std::string> introductions(world);
    for (std::string& introduction : introductions) introduction = receive_text(parent);
    send_text(parent, body({*device, {rank}, introductions}));
  } catch (const Error& error) {
    send_text(parent, std::string{to_string(error.code())} + ": " + error.what());
  }
  receive_text(parent);
  _exit(0);
}

}  // namespace

void reduce_then_compute(compute::Device& device, compute::Collective& collective, int kernels) {
  const compute::Buffer buffer = device.allocate(sizeof(float), compute::Memory::Device);
  const compute::Tensor value = buffer.tensor(compute::DType::F32, 1, 1);
  const compute::Event event = device.make_event();
  collective.all_reduce(value);
  device.record(compute::Stream::Collective, event);
  device.wait(compute::Stream::Compute, event);
  for (int i = 0; i < kernels; ++i) device.run(compute::Zero{value});
  device.record(compute::Stream::Compute, event);
  collective.synchronize(event);
}

std::vector<std::string> run_rank_processes(std::size_t world,
                                            const std::function<std::string(const RankProcess&)>& body) {
  std::vector<int> sockets;
  std::vector<pid_t> children;
  for (std::size_t rank = 0; rank < world; ++rank) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) != 0) throw_errno("cannot make a socket pair");
    sockets.push_back(ends[0]);
    children.push_back(fork());
    if (children.back() < 0) throw_errno("cannot fork a rank");
    if (children.back() == 0) {
      for (const int socket : sockets) close(socket);
      be_rank(ends[1], rank, world, body);
    }
    close(ends[1]);
  }

  for (const int from : sockets) {
    const std::string introduction = receive_text(from);
    for (const int to : sockets) send_text(to, introduction);
  }
  std::vector<std::string> outcomes;
  outcomes.reserve(world);
  for (const int socket : sockets) outcomes.push_back(receive_text(socket));
  for (const int socket : sockets) close(socket);
  for (const pid_t child : children) waitpid(child, nullptr, 0);
  return outcomes;
}

}  // namespace troupe::testing
