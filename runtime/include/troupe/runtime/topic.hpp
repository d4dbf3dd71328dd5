#pragma once

#include <troupe/runtime/actor.hpp>
#include <troupe/runtime/context.hpp>
#include <troupe/runtime/detail/schema.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

namespace troupe {

namespace detail {

/// A publisher's or subscriber's place in a topic.
class TopicMember;

/// A publisher has a `capacity` of 0.
std::shared_ptr<TopicMember> join_topic(const Context& context, const std::string& name, TypeRef message,
                                        std::size_t capacity);
std::size_t publish(TopicMember& member, Encodable message);
/// The view is valid until the next call.
std::optional<View> next_message(TopicMember& member, std::optional<Duration> timeout);
/// `call` returns the future of a call. The next message waits for it.
void forward_messages(const std::shared_ptr<TopicMember>& member, std::function<ObjectRef(const View&)> call);
std::size_t checked_capacity(std::size_t capacity);

}  // namespace detail

struct SubscribeOptions {
  /// Messages that may wait for this subscriber. Past it the oldest are dropped, and the subscriber is told.
  std::size_t capacity = 1024;
};

/// Receives a topic's messages in order, from the moment of subscribing. For one reader at a time. Destroying
/// it unsubscribes.
template <class T>
class [[nodiscard]] Subscription {
 public:
  explicit Subscription(std::shared_ptr<detail::TopicMember> member) : member_{std::move(member)} {}

  /// Waits for the next message; nothing once `timeout` has passed. Where messages have been dropped, it
  /// throws LimitExceeded once, with their number. The next call goes on after them.
  std::optional<T> next(std::optional<Duration> timeout = std::nullopt) {
    const std::optional<detail::View> message = detail::next_message(*member_, timeout);
    return message ? std::optional<T>{detail::decode<T>(*message)} : std::nullopt;
  }

 private:
  std::shared_ptr<detail::TopicMember> member_;
};

/// Passes a topic's messages to an actor, for as long as a copy of this lives.
class [[nodiscard]] Forwarding {
 public:
  Forwarding() = default;
  explicit Forwarding(std::shared_ptr<detail::TopicMember> member) : member_{std::move(member)} {}

 private:
  std::shared_ptr<detail::TopicMember> member_;
};

/// Publish and subscribe, by a name that the whole cluster shares. A topic belongs to no process, so
/// publishers and subscribers come and go without disturbing each other. Callable from any thread.
template <class T>
class Topic {
 public:
  /// Throws TypeMismatch if others use that name for another type.
  // NOLINTNEXTLINE(*-pass-by-value): a Runtime would be sliced in the caller's code.
  Topic(const Context& context, std::string name)
      : context_{context},
        name_{std::move(name)},
        publisher_{detail::join_topic(context_, name_, detail::type_ref<T>(), 0)} {}

  /// Returns once the message is queued for every subscriber, with their number. It never waits for them. A
  /// message is at most 64 KiB, and holds no future or handle.
  std::size_t publish(const T& message) const {
    return detail::publish(*publisher_, detail::Encodable{&message});
  }

  /// Blocks until the subscription is registered. It receives the messages published from then on, and no
  /// earlier ones. Throws InvalidArgument unless `options.capacity` is from 1 to 1,000,000.
  Subscription<T> subscribe(const SubscribeOptions& options = {}) const {
    return Subscription<T>{join(options)};
  }

  /// Calls `Method` with each message, one at a time. Failed calls and dropped messages are logged.
  template <auto Method, class Class>
  Forwarding subscribe(Actor<Class> actor, const SubscribeOptions& options = {}) const {
    std::shared_ptr<detail::TopicMember> member = join(options);
    detail::forward_messages(member, [actor = std::move(actor)](const detail::View& message) {
      return actor.template call<Method>(detail::decode<T>(message)).object();
    });
    return Forwarding{std::move(member)};
  }

 private:
  [[nodiscard]] std::shared_ptr<detail::TopicMember> join(const SubscribeOptions& options) const {
    return detail::join_topic(context_, name_, detail::type_ref<T>(),
                              detail::checked_capacity(options.capacity));
  }

  Context context_;
  std::string name_;
  std::shared_ptr<detail::TopicMember> publisher_;
};

}  // namespace troupe
