#pragma once

#include <troupe/runtime/actor.hpp>
#include <troupe/runtime/cluster_info.hpp>
#include <troupe/runtime/detail/lambda_tasks.hpp>
#include <troupe/runtime/options.hpp>
#include <troupe/runtime/timer.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace troupe {

namespace detail {
class Core;
const ActorOptions& default_actor_options();
}  // namespace detail

/// A process's way into its cluster. A task, method or constructor gets one by taking a leading
/// `Context&`, which stays valid for the life of the worker; a `Runtime` is one too. Callable from any
/// thread. Bad options and unregistered functions are refused by the call that receives them.
class Context {
 public:
  explicit Context(std::shared_ptr<detail::Core> core) : core_{std::move(core)} {}

  /// Runs a registered function, or any lambda without captures, in a worker. Returns its Future or Stream
  /// without waiting.
  template <auto Function, class... Given>
  detail::HandleOf<Function> call(const CallOptions& options, Given&&... arguments) const {
    return submit<Function>(&options, std::forward<Given>(arguments)...);
  }
  template <auto Function, class... Given>
    requires(!detail::starts_with<CallOptions, Given...>)
  detail::HandleOf<Function> call(Given&&... arguments) const {
    return submit<Function>(nullptr, std::forward<Given>(arguments)...);
  }
  /// The same for a lambda that is written in place: `call([](int x) { return x * x; }, 3)`.
  template <class Lambda, class... Given>
  auto call(const CallOptions& options, Lambda /*lambda*/, Given&&... arguments) const {
    if constexpr (std::is_class_v<Lambda> && std::is_empty_v<Lambda> &&
                  std::is_default_constructible_v<Lambda>) {
      return submit<Lambda{}>(&options, std::forward<Given>(arguments)...);
    } else {
      static_assert(
          sizeof(Lambda) == 0,
          "troupe: captures cannot be sent, so pass them as arguments. For a function, write call<f>(x)");
      return Future<void>{};
    }
  }
  template <class Lambda, class... Given>
    requires(!detail::starts_with<CallOptions, Lambda>)
  auto call(Lambda lambda, Given&&... arguments) const {
    return call(CallOptions{}, std::move(lambda), std::forward<Given>(arguments)...);
  }

  /// Starts an actor. Calls can be made at once; if the constructor fails, they fail with its error.
  /// With a name, this waits for the head and throws AlreadyExists if the name is taken.
  template <class Class, class... Given>
  Actor<Class> spawn(const ActorOptions& options, Given&&... arguments) const {
    return construct<Class>(options, IfNameTaken::Fail, std::forward<Given>(arguments)...);
  }
  template <class Class, class... Given>
    requires(!detail::starts_with<ActorOptions, Given...>)
  [[nodiscard]] Actor<Class> spawn(Given&&... arguments) const {
    return spawn<Class>(detail::default_actor_options(), std::forward<Given>(arguments)...);
  }

  /// The actor called `options.name`, started first if there is none. Callers that race get the same one.
  template <class Class, class... Given>
  Actor<Class> get_or_spawn(const ActorOptions& options, Given&&... arguments) const {
    return construct<Class>(options, IfNameTaken::Share, std::forward<Given>(arguments)...);
  }

  /// The same, but if the detached actor exists, this program's build takes it over, with these options and
  /// arguments. Its handles, its waiting calls and its durable state carry over. Returns once the new build
  /// serves. If that cannot start, this throws why, and the old build goes on.
  template <class Class, class... Given>
  Actor<Class> upgrade(const ActorOptions& options, Given&&... arguments) const {
    return construct<Class>(options, IfNameTaken::Upgrade, std::forward<Given>(arguments)...);
  }

  /// The actor with this name, if there is one. Throws TypeMismatch if it is of another class.
  template <class Class>
  [[nodiscard]] std::optional<Actor<Class>> find_actor(std::string_view name,
                                                       std::string_view name_space = {}) const {
    detail::ObjectRef token = look_up(detail::code_key<0, Class>, name, name_space);
    return token ? std::optional{Actor<Class>{std::move(token)}} : std::nullopt;
  }

  /// The next four are for an actor's constructor, methods and hooks. Elsewhere they throw InvalidArgument.
  /// An actor without a name that stores its own handle lives as long as the process that spawned it.
  template <class Class>
  [[nodiscard]] Actor<Class> self() const {
    return Actor<Class>{own_actor(detail::code_key<0, Class>)};
  }
  /// Nothing in the actor's first life.
  [[nodiscard]] std::optional<Restart> last_restart() const;
  /// Calls one of the actor's own methods after `delay`. It takes its turn like any call, and a failure is
  /// logged. Timers end with this life of the actor.
  template <auto Method, class... Given>
  Timer after(Duration delay, Given&&... arguments) const {
    return set_timer<Method>(delay, Repeat::No, std::forward<Given>(arguments)...);
  }
  /// The same, once in each `period`. Its calls never overlap, and periods that are missed are skipped.
  template <auto Method, class... Given>
  Timer every(Duration period, Given&&... arguments) const {
    return set_timer<Method>(period, Repeat::Yes, std::forward<Given>(arguments)...);
  }

  /// Stores a value once, to pass to many calls. A large one goes to this node's object store.
  template <class T>
  [[nodiscard]] Future<T> put(const T& value) const {
    return Future<T>{store(detail::Encodable{&value})};
  }

  /// Asks for a placement group. It can be used at once: its tasks and actors wait for it.
  [[nodiscard]] PlacementGroup reserve(const GroupOptions& options) const;

  /// Whether the calling task has been cancelled or is past its time limit. False outside a task.
  [[nodiscard]] bool cancelled() const;
  /// Sleeps. A worker runs its other calls meanwhile.
  void sleep(Duration time) const;

  /// This process's node.
  [[nodiscard]] NodeId node() const;
  /// The UUIDs of the GPUs granted to this worker. They are its CUDA devices 0, 1 and so on.
  [[nodiscard]] const std::vector<std::string>& gpus() const;
  /// The driver's `StartOptions::settings`.
  [[nodiscard]] const Settings& settings() const;
  /// Whether the cluster lets tasks be placed by locality.
  [[nodiscard]] bool locality() const;
  /// Whether `Function` is in this program's Registry.
  template <auto Function>
  [[nodiscard]] bool has() const {
    return is_registered(detail::code_key<Function>);
  }
  /// Writes a warning to the driver's log.
  void warn(std::string text) const;

  /// Every node that has joined, by id, the dead ones too. Waits for the head, as the next two do.
  [[nodiscard]] std::vector<NodeInfo> nodes() const;
  /// The placement actor's last 1,000 decisions, oldest first.
  [[nodiscard]] std::vector<PlacementDecision> placements() const;
  /// Throws NotFound if the node is not alive.
  [[nodiscard]] StoreStats store_stats(NodeId node) const;

  /// For Troupe's own libraries. Throws Disconnected if this has been moved from.
  [[nodiscard]] detail::Core& core() const;

 private:
  enum class IfNameTaken : std::uint8_t { Fail, Share, Upgrade };
  enum class Repeat : bool { No, Yes };

  template <auto Function, class... Given>
  detail::HandleOf<Function> submit(const CallOptions* options, Given&&... arguments) const {
    if constexpr (std::is_class_v<decltype(Function)>) static_cast<void>(&detail::is_enrolled<Function>);
    return detail::HandleOf<Function>{detail::bind_arguments(
        typename detail::ShapeOf<Function>::Parameters{},
        [&](detail::Arguments bound) { return submit_task(detail::code_key<Function>, options, bound); },
        std::forward<Given>(arguments)...)};
  }

  template <class Class, class... Given>
  Actor<Class> construct(const ActorOptions& options, IfNameTaken if_taken, Given&&... arguments) const {
    return Actor<Class>{detail::bind_arguments(
        detail::Types<typename detail::Sent<std::decay_t<Given>>::Type...>{},
        [&](detail::Arguments bound) {
          return submit_actor(detail::code_key<0, Class>, options, if_taken, bound);
        },
        std::forward<Given>(arguments)...)};
  }

  template <auto Method, class... Given>
  Timer set_timer(Duration time, Repeat repeat, Given&&... arguments) const {
    static_assert(!detail::ShapeOf<Method>::streams, "troupe: a timer cannot call a method that yields");
    Timer timer;
    const auto submit = [&](detail::Arguments bound) {
      timer = submit_timer(detail::code_key<Method, detail::ClassOf<Method>>, time, repeat, bound);
      return nullptr;
    };
    detail::bind_arguments(typename detail::ShapeOf<Method>::Parameters{}, submit,
                           std::forward<Given>(arguments)...);
    return timer;
  }

  [[nodiscard]] Timer submit_timer(const detail::CodeKey& method, Duration time, Repeat repeat,
                                   detail::Arguments arguments) const;
  [[nodiscard]] detail::ObjectRef own_actor(const detail::CodeKey& type) const;
  [[nodiscard]] detail::ObjectRef submit_task(const detail::CodeKey& function, const CallOptions* options,
                                              detail::Arguments arguments) const;
  [[nodiscard]] detail::ObjectRef submit_actor(const detail::CodeKey& type, const ActorOptions& options,
                                               IfNameTaken if_taken, detail::Arguments arguments) const;
  [[nodiscard]] detail::ObjectRef look_up(const detail::CodeKey& type, std::string_view name,
                                          std::string_view name_space) const;
  [[nodiscard]] detail::ObjectRef store(detail::Encodable value) const;
  [[nodiscard]] bool is_registered(const detail::CodeKey& key) const;

  std::shared_ptr<detail::Core> core_;
};

}  // namespace troupe
