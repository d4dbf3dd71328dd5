#pragma once

#include <troupe/compute/collective.hpp>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

namespace gloo::transport {
class Context;
}

namespace troupe::compute {

/// A Gloo connection from one rank to each of the others. For one thread at a time, on which SIGPIPE is
/// blocked: Gloo would raise it by writing to a rank that has died.
class Mesh {
 public:
  /// What goes to one other rank, and where its answer belongs. Neither is empty.
  struct Buffers {
    std::span<std::byte> out;
    std::span<std::byte> in;
  };

  Mesh(const std::string& host, Rank rank, WorldSize world, std::chrono::milliseconds timeout);

  [[nodiscard]] Rank rank() const { return rank_; }
  [[nodiscard]] WorldSize world() const { return world_; }

  [[nodiscard]] const std::string& introduction() const { return introduction_; }
  void connect(std::span<const std::string> introductions);

  /// Sends to and receives from every other rank. Throws PeerLost, or InvalidArgument if one has another
  /// `tag`, and then closes every connection, so that the others fail too.
  void all_to_all(std::uint64_t tag, const std::function<Buffers(std::size_t peer)>& buffers_for);

 private:
  void close_connections() noexcept;

  std::string introduction_;
  Rank rank_;
  WorldSize world_;
  std::chrono::milliseconds timeout_;
  std::shared_ptr<gloo::transport::Context> pairs_;
};

}  // namespace troupe::compute
