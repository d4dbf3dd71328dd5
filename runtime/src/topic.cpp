#include <troupe/runtime/topic.hpp>

#include <fmt/core.h>

#include <deque>

#include "core.hpp"
#include "hosting/schema.hpp"

namespace troupe::detail {
namespace {

constexpr std::size_t largest_topic_capacity = 1'000'000;
constexpr std::size_t longest_topic_name = 1024;

}  // namespace

class TopicMember : public std::enable_shared_from_this<TopicMember> {
 public:
  TopicMember(Core& core, std::string topic, std::string schema, std::size_t capacity)
      : core_{core}, keeps_core_{core.shared_from_this()}, topic_{std::move(topic)} {
    const EventLoop::Locked locked{core_.loop};
    core_.rpc.require_actor_services("a Topic");
    id_ = core_.caller.objects.make()->id;
    core_.rpc.ask(topics_address, JoinTopic{{}, id_, topic_, std::move(schema), capacity});
  }
  TopicMember(const TopicMember&) = delete;
  TopicMember& operator=(const TopicMember&) = delete;

  ~TopicMember() {
    if (core_.is_inherited()) return;
    const EventLoop::Locked locked{core_.loop};
    core_.caller.promises.erase(batch_);
    if (core_.loop.disconnection()) return;
    core_.transport.send(topics_address, LeaveTopic{id_});
    if (batch_) core_.caller.objects.fail(batch_, {ErrorCode::Cancelled, "the subscription has ended"});
  }

  std::size_t publish(Encodable message) {
    const Payload encoded = Payload::of(message);
    if (encoded.bytes.size() > largest_inline_value) {
      throw LimitExceeded{fmt::format("a message of {} bytes for the topic '{}' is past the limit of 64 KiB",
                                      encoded.bytes.size(), topic_)};
    }
    const EventLoop::Locked locked{core_.loop};
    return core_.rpc.ask(topics_address, Publish{.member = id_, .message = encoded.bytes});
  }

  std::optional<View> next(std::optional<Duration> timeout) {
    if (received_.empty()) {
      const ObjectRef batch = pull();
      if (!wait_for({&batch, 1}, 1, timeout).front()) return std::nullopt;
      take_batch();
    }
    current_ = std::move(received_.front());
    received_.pop_front();
    return View{.bytes = current_};
  }

  void forward_to(std::function<ObjectRef(const View&)> call) {
    call_ = std::move(call);
    forward_after(pull());
  }

 private:
  /// The future of the next batch.
  ObjectRef pull() {
    const EventLoop::Locked locked{core_.loop};
    core_.loop.check_connected();
    if (batch_) return batch_;
    batch_ = core_.caller.objects.make_listed();
    core_.caller.promises.insert(batch_);
    core_.transport.send(topics_address, PullTopic{id_, batch_->id});
    return batch_;
  }

  void take_batch() {
    const EventLoop::Locked locked{core_.loop};
    const ObjectRef settled = std::exchange(batch_, nullptr);
    core_.caller.promises.erase(settled);
    if (settled->failure) mark_read(settled->failure).raise();
    auto batch = wire::decode<TopicBatch>(settled->value.bytes);
    std::ranges::move(batch.messages, std::back_inserter(received_));
    if (batch.dropped == 0) return;
    throw LimitExceeded{fmt::format(
        "a subscriber of the topic '{}' fell behind, and {} messages were dropped", topic_, batch.dropped)};
  }

  void forward_after(const ObjectRef& awaited) {
    const auto step = [weak = weak_from_this(), awaited](const Deliver& deliver) {
      if (const std::shared_ptr<TopicMember> member = weak.lock()) member->forward(awaited);
      deliver({});
    };
    continue_with(awaited, step, IfFailed::RunStep);
  }

  /// `finished` is a batch, or the call that had the last message.
  void forward(const ObjectRef& finished) {
    try {
      if (finished == batch_) {
        take_batch();
      } else {
        throw_if_failed(finished);
      }
    } catch (const Error& error) {
      warn(error);
    }
    while (!received_.empty()) {
      try {
        forward_after(call_(next(std::nullopt).value()));
        return;
      } catch (const Error& error) {
        warn(error);
      }
    }
    forward_after(pull());
  }

  /// A dead actor would otherwise fill the log.
  void warn(const Error& error) {
    if (std::exchange(last_warning_, error.what()) == error.what() || !is_connected(core_)) return;
    send_warning(core_, fmt::format("in passing on the topic '{}': {}", topic_, error.what()));
  }

  Core& core_;
  std::shared_ptr<ObjectHome> keeps_core_;
  std::string topic_;
  ObjectId id_;
  ObjectRef batch_;  ///< Asked for, and not yet taken.
  std::deque<std::string> received_;
  std::string current_;
  std::function<ObjectRef(const View&)> call_;
  std::string last_warning_;
};

std::shared_ptr<TopicMember> join_topic(const Context& context, const std::string& name, TypeRef message,
                                        std::size_t capacity) {
  if (name.empty() || name.size() > longest_topic_name)
    throw InvalidArgument{fmt::format("a topic's name must have from 1 to {} bytes", longest_topic_name)};
  std::string schema = schema_of(message);
  if (has_handles(schema))
    throw InvalidArgument{"the messages of the topic '" + name + "' cannot hold a future or a handle"};
  return std::make_shared<TopicMember>(context.core(), name, std::move(schema), capacity);
}

std::size_t publish(TopicMember& member, Encodable message) { return member.publish(message); }

std::optional<View> next_message(TopicMember& member, std::optional<Duration> timeout) {
  return member.next(timeout);
}

void forward_messages(const std::shared_ptr<TopicMember>& member,
                      std::function<ObjectRef(const View&)> call) {
  member->forward_to(std::move(call));
}

std::size_t checked_capacity(std::size_t capacity) {
  if (capacity > 0 && capacity <= largest_topic_capacity) return capacity;
  throw InvalidArgument{
      fmt::format("`capacity` is {}; it must be from 1 to {}", capacity, largest_topic_capacity)};
}

}  // namespace troupe::detail
