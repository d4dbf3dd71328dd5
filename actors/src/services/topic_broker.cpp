#include "services/topic_broker.hpp"

#include "hosting/schema.hpp"

namespace troupe::detail {
namespace {

constexpr std::size_t max_topic_queue_bytes = std::size_t{64} << 20U;
constexpr std::size_t topic_batch_bytes = std::size_t{256} << 10U;

}  // namespace

void TopicBrokerActor::on_frame(const Frame& frame) {
  dispatch(TopicsInbox{}, frame, *this);
  for (const ProcessGone& gone : watcher_.deaths_in(frame)) {
    for (auto next = participants_.lower_bound({gone.process, 0});
         next != participants_.end() && next->first.owner == gone.process;)
      remove((next++)->first);
  }
}

void TopicBrokerActor::on(Address from, const JoinTopic& message) {
  Topic& topic = topics_[message.topic];
  for (const auto& [schema, members] : topic.schemas) {
    const std::optional<std::string> conflict =
        schema == message.schema ? std::nullopt : compare_schemas(message.schema, schema).conflict;
    if (!conflict) continue;
    transport_.refuse(from, message.ticket,
                      {ErrorCode::TypeMismatch,
                       "others use the topic '" + message.topic + "' for another type: " + *conflict});
    return;
  }
  ++topic.schemas[message.schema];
  if (message.capacity > 0) topic.subscribers.insert(message.member);
  participants_[message.member] = {message.topic, message.schema, message.capacity};
  watcher_.watch(from);
  transport_.answer(from, message, {});
}

void TopicBrokerActor::on(Address /*from*/, const LeaveTopic& message) { remove(message.member); }

void TopicBrokerActor::remove(ObjectId member) {
  const auto entry = participants_.extract(member);
  if (!entry) return;
  Topic& topic = topics_.at(entry.mapped().topic);
  topic.subscribers.erase(member);
  if (--topic.schemas.at(entry.mapped().schema) == 0) topic.schemas.erase(entry.mapped().schema);
  if (topic.schemas.empty()) topics_.erase(entry.mapped().topic);
}

void TopicBrokerActor::on(Address from, const Publish& message) {
  const auto publisher = participants_.find(message.member);
  if (publisher == participants_.end()) return;  // Its node has been given up.
  const std::set<ObjectId>& subscribers = topics_.at(publisher->second.topic).subscribers;
  const auto shared = std::make_shared<const std::string>(message.message);
  for (const ObjectId id : subscribers) {
    Participant& subscriber = participants_.at(id);
    subscriber.queue.push_back(shared);
    subscriber.queued_bytes += shared->size();
    while (subscriber.queue.size() > subscriber.capacity ||
           subscriber.queued_bytes > max_topic_queue_bytes) {  // TOPIC-1
      subscriber.queued_bytes -= subscriber.queue.front()->size();
      subscriber.queue.pop_front();
      ++subscriber.dropped;
    }
    deliver(subscriber);
  }
  transport_.answer(from, message, subscribers.size());
}

void TopicBrokerActor::on(Address /*from*/, const PullTopic& message) {
  const auto found = participants_.find(message.member);
  if (found == participants_.end()) return;
  found->second.batch = message.batch;
  deliver(found->second);
}

void TopicBrokerActor::deliver(Participant& subscriber) {
  if (!subscriber.batch || subscriber.queue.empty()) return;
  TopicBatch batch{.dropped = std::exchange(subscriber.dropped, 0)};
  for (std::size_t bytes = 0; bytes < topic_batch_bytes && !subscriber.queue.empty();
       subscriber.queue.pop_front()) {
    const std::size_t size = batch.messages.emplace_back(*subscriber.queue.front()).size();
    bytes += size + sizeof(std::string);
    subscriber.queued_bytes -= size;
  }
  const ObjectId future = std::exchange(subscriber.batch, {});
  transport_.send(future.owner, Fetched{.object = future, .value = {.bytes = wire::encode(batch)}});
}

}  // namespace troupe::detail
