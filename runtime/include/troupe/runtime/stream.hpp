#pragma once

#include <troupe/runtime/future.hpp>

#include <cstddef>
#include <iterator>
#include <optional>
#include <utility>

namespace troupe {

namespace detail {

/// The stream's next item, or null after the last. Throws the producer's error in its place.
ObjectRef next_item(const ObjectRef& stream, std::optional<Duration> timeout);
void abandon(const ObjectRef& stream) noexcept;

/// One run of a registered function, as the worker presents it.
class Invocation {
 public:
  virtual View argument(std::size_t index) = 0;
  virtual void emit(Encodable item) = 0;
  virtual void finish(Encodable result) = 0;
  /// Waits for the coroutines that the call has left unfinished.
  virtual void join_coroutines() noexcept = 0;

 protected:
  ~Invocation() = default;
};

}  // namespace detail

/// A function that takes a `Yield<T>&` (first, or after its `Context&`) and returns void is a stream:
/// calling it gives a `Stream<T>`. After a crash it runs again from the start and the items already
/// delivered are skipped, so it must yield the same items each time.
template <class T>
class Yield {
 public:
  explicit Yield(detail::Invocation& invocation) : invocation_{invocation} {}

  /// Sends one item, and waits while the reader is `stream_window` items behind. Throws Cancelled if
  /// the reader has gone.
  void operator()(const T& item) { invocation_.emit(detail::Encodable{&item}); }

 private:
  detail::Invocation& invocation_;
};

/// The items that a task or method yields, in order and each once. For one reader at a time.
/// Destroying it cancels the producer.
template <class T>
class [[nodiscard]] Stream {
 public:
  explicit Stream(detail::ObjectRef end) : end_{std::move(end)} {}
  Stream(Stream&&) noexcept = default;
  Stream& operator=(Stream&& other) noexcept {
    std::swap(end_, other.end_);
    return *this;
  }
  ~Stream() { detail::abandon(end_); }

  /// Waits for the next item; nothing after the last. Throws the producer's error after its last item,
  /// and Timeout once `timeout` has passed.
  std::optional<T> next(std::optional<Duration> timeout = std::nullopt) {
    const std::optional<Future<T>> item = next_future(timeout);
    return item ? std::optional<T>{item->get()} : std::nullopt;
  }
  /// The same, but leaves a large item where it is, to be passed to another task.
  std::optional<Future<T>> next_future(std::optional<Duration> timeout = std::nullopt) {
    detail::ObjectRef item = detail::next_item(end_, timeout);
    return item ? std::optional{Future<T>{std::move(item)}} : std::nullopt;
  }

  class Iterator {
   public:
    using value_type = T;
    using difference_type = std::ptrdiff_t;

    explicit Iterator(Stream& stream) : stream_{&stream}, item_{stream.next()} {}
    const T& operator*() const { return *item_; }
    Iterator& operator++() {
      item_ = stream_->next();
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return !item_; }

   private:
    Stream* stream_;
    std::optional<T> item_;
  };
  /// Blocks for the next item, and throws as `next` does. A stream is read only once: a second loop continues
  /// after the last item that the first one received.
  Iterator begin() { return Iterator{*this}; }
  std::default_sentinel_t end() { return {}; }

 private:
  detail::ObjectRef end_;  ///< Settles when the producer returns or fails.
};

}  // namespace troupe
