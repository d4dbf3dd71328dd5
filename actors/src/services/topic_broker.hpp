#pragma once

#include <deque>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "protocol/environment.hpp"

namespace troupe::detail {

/// The system actor that queues a topic's messages for its subscribers. It lasts as long as the cluster.
///
/// TOPIC-1 (bounded): a subscriber's queue has at most its capacity of messages, and 64 MiB. The oldest make
/// room, and the subscriber is told how many.
class TopicBrokerActor final : public Receiver {
 public:
  explicit TopicBrokerActor(Transport& transport) : transport_{transport}, watcher_{transport} {}

  void on_frame(const Frame& frame) override;

  void on(Address from, const JoinTopic& message);
  void on(Address from, const LeaveTopic& message);
  void on(Address from, const Publish& message);
  void on(Address from, const PullTopic& message);

 private:
  struct Participant {
    std::string topic;
    std::string schema;
    std::uint64_t capacity = 0;
    std::deque<std::shared_ptr<const std::string>> queue;
    std::size_t queued_bytes = 0;
    std::uint64_t dropped = 0;
    ObjectId batch;  ///< That it has asked for.
  };

  struct Topic {
    std::map<std::string, std::size_t> schemas;  ///< With the number of members that use each.
    std::set<ObjectId> subscribers;
  };

  void deliver(Participant& subscriber);
  void remove(ObjectId member);

  Transport& transport_;
  Watcher watcher_;
  std::map<ObjectId, Participant> participants_;
  std::map<std::string, Topic> topics_;
};

}  // namespace troupe::detail
