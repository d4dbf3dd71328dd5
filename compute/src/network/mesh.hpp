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
  struct Parcels {
    std::span<std::byte> out;
    std::span<std::byte> in;
  };

  Mesh(const std::string& host, Rank rank, WorldSize world, std::chrono::milliseconds timeout);

  [[nodiscard]] Rank rank() const { return rank_; }
  [[nodiscard]] WorldSize world() const { return world_; }

  [[nodiscard]] const std::string& introduction() const { return introduction_; }
  void connect(std::span<const std::string> introductions);

  /// Swaps parcels with every other rank. Throws PeerLost, or InvalidArgument if one has another `purpose`,
  /// and then hangs up on all of them, so that they fail too.
  void swap(std::uint64_t purpose, const std::function<Parcels(std::size_t peer)>& parcels_for);

 private:
  void hang_up() noexcept;

  std::string introduction_;
  Rank rank_;
  WorldSize world_;
  std::chrono::milliseconds timeout_;
  std::shared_ptr<gloo::transport::Context> pairs_;
};

}  // namespace troupe::compute
