#pragma once

#include <algorithm>
#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "protocol/environment.hpp"

namespace troupe::detail {

/// Records what is sent, and moves time only when told to.
class Bench final : public Transport, public Clock {
 public:
  using Transport::Transport;

  template <class Message>
  void deliver(Receiver& receiver, Address from, const Message& message) {
    receiver.on_frame({from, self(), kind_of<Message>, wire::encode(message)});
  }

  /// Removes and returns the messages of one kind that have been sent.
  template <class Message>
  std::vector<Message> take() {
    std::vector<Message> taken;
    std::erase_if(sent_, [&](const auto& entry) {
      if (entry.first == kind_of<Message>) taken.push_back(wire::decode<Message>(entry.second));
      return entry.first == kind_of<Message>;
    });
    return taken;
  }

  void advance(Receiver& receiver, Duration span) {
    now_ += span;
    if (std::exchange(alarm_, alarm_ <= now_ ? never : alarm_) <= now_) receiver.on_time();
  }

  Time now() const override { return now_; }
  void wake_at(Time time) override { alarm_ = std::min(alarm_, time); }

 private:
  void transmit(const Frame& frame) override { sent_.emplace_back(frame.kind, frame.body); }

  std::deque<std::pair<Kind, std::string>> sent_;
  Time now_;
  Time alarm_ = never;
};

inline constexpr Address some_driver{head_node, Slot{2001}};

inline NodeInfo node_with(std::uint32_t id, double cpus, std::size_t gpus = 0) {
  return {.id = NodeId{id},
          .capacity = {.cpus = cpus, .gpus = static_cast<double>(gpus)},
          .gpus = std::vector<std::string>(gpus, "GPU")};
}

}  // namespace troupe::detail
