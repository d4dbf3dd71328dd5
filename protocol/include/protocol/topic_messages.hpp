#pragma once

// Between a process and the topic broker on node 1.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "protocol/rpc.hpp"

namespace troupe::detail {

struct JoinTopic {
  using Response = Nothing;
  Ticket ticket{};
  ObjectId member;
  std::string topic;
  std::string schema;
  std::uint64_t capacity = 0;  ///< 0 for a publisher.
};
struct LeaveTopic {
  ObjectId member;
};
struct Publish {
  using Response = std::uint64_t;  ///< The number of subscribers.
  Ticket ticket{};
  ObjectId member;
  std::string_view message;
};
/// Once a message waits, `batch` is settled by a Fetched whose bytes are a TopicBatch.
struct PullTopic {
  ObjectId member;
  ObjectId batch;
};
struct TopicBatch {
  std::uint64_t dropped = 0;  ///< Just before these.
  std::vector<std::string> messages;
};

}  // namespace troupe::detail
