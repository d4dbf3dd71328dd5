#pragma once

#include <troupe/runtime/cluster_info.hpp>
#include <troupe/runtime/detail/schema.hpp>
#include <troupe/runtime/error.hpp>

#include <coroutine>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

namespace troupe {

enum class Cancel : std::uint8_t {
  Cooperative,  ///< A running task sees `Context::cancelled()`, and its waits throw Cancelled.
  Force,        ///< A running task's worker is ended. Not for an actor's method.
};

template <class T>
class Future;

namespace detail {

template <class T>
inline constexpr bool is_future = false;
template <class T>
inline constexpr bool is_future<Future<T>> = true;

using Deliver = std::function<void(Encodable)>;

View read(const ObjectRef& object, std::optional<Duration> timeout);
/// Waits until `count` of the objects have settled or the time is up, and says which have.
std::vector<bool> wait_for(std::span<const ObjectRef> objects, std::size_t count,
                           std::optional<Duration> timeout);
bool is_settled(const ObjectRef& object);
/// Of a settled object. A registered exception is given as the Error that it would otherwise be.
void throw_if_failed(const ObjectRef& object);
/// Keeps its failure out of the log, although nobody will read it.
void expect_no_reader(const ObjectRef& object);
void cancel(const ObjectRef& object, Cancel how);
std::optional<Location> location_of(const ObjectRef& object);
enum class IfFailed : bool { PassOn, RunStep };
/// Runs `step` once `object` has settled. The new object gets what it delivers or throws.
ObjectRef continue_with(const ObjectRef& object, std::function<void(const Deliver&)> step,
                        IfFailed if_failed = IfFailed::PassOn);
/// A new object that settles with nil once `outer`, and the future that it holds, have settled.
ObjectRef after_inner(const ObjectRef& outer);
/// Arranges to resume a coroutine, or returns false if there is nothing to wait for.
bool resume_when_settled(const ObjectRef& object, std::coroutine_handle<> coroutine);

/// Hands what `compute` returns, or nil, to `deliver`.
template <class Compute, class Sink>
void deliver_result(Compute&& compute, Sink&& deliver) {
  if constexpr (std::is_void_v<std::invoke_result_t<Compute>>) {
    std::forward<Compute>(compute)();
    std::forward<Sink>(deliver)(Encodable{});
  } else {
    const auto& result = std::forward<Compute>(compute)();
    std::forward<Sink>(deliver)(Encodable{&result});
  }
}

}  // namespace detail

/// A value that a task, an actor or `put` provides. Copies share it, and it is freed when the last copy
/// in any process is gone. Dropping a future does not cancel its task. Callable from any thread.
///
/// Passed where a function takes a `T`, a future stands in for its value and the call waits for it.
/// Passed as a `Future<T>`, or inside another value, it travels as it is.
template <class T>
class Future {
 public:
  using value_type = T;
  static_assert(!std::is_same_v<T, std::string_view>, "troupe: a result must own its text; use std::string");

  /// An empty future. Using it throws InvalidArgument.
  Future() = default;
  explicit Future(detail::ObjectRef object) : object_{std::move(object)} {}

  /// Waits for the value and returns a copy, or throws the Error or the registered exception that the call
  /// ended with. Inside a task, the worker runs other tasks meanwhile.
  T get() const { return detail::decode<T>(detail::read(object_, std::nullopt)); }
  /// The same, but throws Timeout once `timeout` has passed. The task goes on.
  T get(Duration timeout) const { return detail::decode<T>(detail::read(object_, timeout)); }

  /// Whether the value or its error is there. Never blocks.
  [[nodiscard]] bool ready() const { return detail::is_settled(object_); }
  /// Whether this handle is not empty. It does not say whether the call has finished or succeeded.
  [[nodiscard]] bool valid() const { return object_ != nullptr; }

  /// Where a settled value is stored. Nothing for a small one, which travels with its future.
  [[nodiscard]] std::optional<Location> location() const { return detail::location_of(object_); }

  /// Settles the future with Cancelled, unless it has settled already, and stops the task and the
  /// calls that the task made.
  void cancel(Cancel how = Cancel::Cooperative) const { detail::cancel(object_, how); }

  /// Runs `next(value)` in this process when the value is there, and returns a future of its result.
  /// An error skips `next` and passes on. A driver runs these one at a time on a thread of their own;
  /// a worker runs them between its tasks.
  template <class Next>
  auto then(Next next) const {
    auto apply = [*this, next = std::move(next)]() mutable {
      if constexpr (std::is_void_v<T>) {
        get();
        return next();
      } else {
        return next(get());
      }
    };
    return continue_by(std::move(apply), detail::IfFailed::PassOn);
  }

  /// The same, but if this future fails, the result is that of `on_error(error)`. What `next` itself throws
  /// passes on.
  template <class Next, class OnError>
  auto then(Next next, OnError on_error) const {
    using Result = typename decltype(then(std::move(next)))::value_type;
    auto apply = [*this, next = std::move(next), on_error = std::move(on_error)]() mutable -> Result {
      std::optional<std::conditional_t<std::is_void_v<T>, bool, T>> value;
      try {
        detail::throw_if_failed(object_);
        if constexpr (!std::is_void_v<T>) value.emplace(get());
      } catch (const Error& error) {
        return on_error(error);
      }
      if constexpr (std::is_void_v<T>) {
        return next();
      } else {
        return next(std::move(*value));
      }
    };
    return continue_by(std::move(apply), detail::IfFailed::RunStep);
  }

  /// For a future of a future, as `then` gives when `next` makes a call: a future of the inner value.
  auto unwrap() const
    requires detail::is_future<T>
  {
    return Future<void>{detail::after_inner(object_)}.then([outer = *this] { return outer.get().get(); });
  }

  /// `co_await future` gives `get()`. In a driver the coroutine goes on where `then` would run.
  [[nodiscard]] bool await_ready() const { return ready(); }
  [[nodiscard]] bool await_suspend(std::coroutine_handle<> coroutine) const {
    return detail::resume_when_settled(object_, coroutine);
  }
  T await_resume() const { return get(); }

  bool operator==(const Future&) const = default;

  [[nodiscard]] const detail::ObjectRef& object() const { return object_; }
  using PacksEmptyAsNil = void;
  static void describe_schema(detail::SchemaWriter& schema) {
    detail::describe_parts<T>(schema, detail::TypeKind::Handle);
  }
  template <class Packer>
  void msgpack_pack(Packer& /*packer*/) const {
    detail::ValueWriter::current().write_reference(object_);
  }
  void msgpack_unpack(const msgpack::object& packed) {
    object_ = detail::ValueReader::current().reference(packed);
  }

 private:
  template <class Apply>
  auto continue_by(Apply apply, detail::IfFailed if_failed) const {
    using Result = std::invoke_result_t<Apply&>;
    auto step = [apply = std::move(apply)](const detail::Deliver& deliver) mutable {
      detail::deliver_result(apply, deliver);
    };
    return Future<Result>{detail::continue_with(object_, std::move(step), if_failed)};
  }

  detail::ObjectRef object_;
};

template <class T>
struct Waited {
  std::vector<Future<T>> ready;    ///< All that have settled, with a value or an error, in the order given.
  std::vector<Future<T>> pending;  ///< The rest.
};

/// Waits until at least `count` of the futures have settled, or until `timeout` has passed.
template <class T>
Waited<T> wait(const std::vector<Future<T>>& futures, std::size_t count = 1,
               std::optional<Duration> timeout = std::nullopt) {
  std::vector<detail::ObjectRef> objects;
  objects.reserve(futures.size());
  for (const Future<T>& future : futures) objects.push_back(future.object());
  const std::vector<bool> settled = detail::wait_for(objects, count, timeout);
  Waited<T> waited;
  for (std::size_t i = 0; i < objects.size(); ++i) {
    (settled[i] ? waited.ready : waited.pending).emplace_back(std::move(objects[i]));
  }
  return waited;
}

/// The values of all the futures, in order. Throws the first error in that order.
template <class T>
auto get_all(const std::vector<Future<T>>& futures) try {
  if constexpr (std::is_void_v<T>) {
    for (const Future<T>& future : futures) future.get();
  } else {
    std::vector<T> values;
    values.reserve(futures.size());
    for (const Future<T>& future : futures) values.push_back(future.get());
    return values;
  }
} catch (...) {
  for (const Future<T>& future : futures) detail::expect_no_reader(future.object());
  throw;
}

}  // namespace troupe
