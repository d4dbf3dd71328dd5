#pragma once

#include <troupe/runtime/ids.hpp>

#include <chrono>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

namespace troupe::detail {

/// A system actor or a process within a node.
enum class Slot : std::uint32_t {
  Router = 0,
  Head = 1,
  Placement = 2,
  Node = 3,
  Store = 4,
  BundleStore = 5,
  State = 6,  ///< This and the next three are on node 1 alone.
  Topics = 7,
  ActorLogs = 8,
  Monitor = 9,
  Inspector = 10,
  FirstDeviceOwner = 16,
  FirstProcess = 1024,  ///< Workers take the even slots from here, and drivers the odd ones.
};

/// Where messages go. Messages from one address to another arrive in order, or not at all once either
/// is gone. An address is never used twice.
struct Address {
  NodeId node{};
  Slot slot{};

  [[nodiscard]] bool is_process() const { return slot >= Slot::FirstProcess; }
  [[nodiscard]] bool is_driver() const { return is_process() && static_cast<std::uint32_t>(slot) % 2 == 1; }
  explicit operator bool() const { return node != NodeId{}; }
  auto operator<=>(const Address&) const = default;
};

inline constexpr NodeId head_node{1};
/// The program that started the cluster. It listens until the cluster ends.
inline constexpr Address first_driver{head_node, Slot{static_cast<std::uint32_t>(Slot::FirstProcess) + 1}};
/// What node 1 calls the head's process on the link between them. Addresses do not use it: to everyone else,
/// the head is in node 1.
inline constexpr NodeId head_process{UINT32_MAX};

/// An address as text, such as "2.1024". Listings, object ids and file names use it.
inline std::string process_id(Address process) {
  return troupe::to_string(process.node) + "." + std::to_string(static_cast<std::uint32_t>(process.slot));
}

/// An id made of its owner's address and a serial number, so a process can create one without coordination.
template <class Tag>
struct OwnedId {
  Address owner;
  std::uint64_t serial = 0;

  explicit operator bool() const { return serial != 0; }
  auto operator<=>(const OwnedId&) const = default;
};

template <class Tag>
std::string to_string(OwnedId<Tag> id) {
  return process_id(id.owner) + "." + std::to_string(id.serial);
}

/// Also names the call that makes the object, and the actor or placement group that it stands for.
using ObjectId = OwnedId<struct ObjectTag>;
using BlockId = OwnedId<struct BlockTag>;

/// The serial number of an ObjectId. It is used where the owner is known from the context.
enum class CallId : std::uint64_t {};
enum class LeaseId : std::uint64_t {};
enum class RequestId : std::uint64_t {};
enum class PoolId : std::uint64_t {};
enum class Ticket : std::uint64_t {};

/// A program and all that runs for it, named by its driver.
struct JobId {
  Address driver;
  auto operator<=>(const JobId&) const = default;
};

/// Increments a counter of one of the id types, and returns its new value.
template <class Id>
Id next_id(Id& last) {
  return last = static_cast<Id>(static_cast<std::underlying_type_t<Id>>(last) + 1);
}

using Time = std::chrono::steady_clock::time_point;
inline constexpr Time never = Time::max();

/// `start + span`, or never if that would overflow.
inline Time after(Time start, Duration span) { return span < never - start ? start + span : never; }

}  // namespace troupe::detail

template <>
struct std::hash<troupe::detail::Address> {
  std::size_t operator()(troupe::detail::Address address) const noexcept {
    return (static_cast<std::size_t>(address.node) << 32U) | static_cast<std::size_t>(address.slot);
  }
};

template <class Tag>
struct std::hash<troupe::detail::OwnedId<Tag>> {
  std::size_t operator()(const troupe::detail::OwnedId<Tag>& id) const noexcept {
    return (std::hash<troupe::detail::Address>{}(id.owner) * 0x9e3779b97f4a7c15U) + id.serial;
  }
};
