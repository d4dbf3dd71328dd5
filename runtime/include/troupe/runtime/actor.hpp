#pragma once

#include <troupe/runtime/detail/signature.hpp>
#include <troupe/runtime/options.hpp>

#include <cstdint>
#include <string>
#include <utility>

namespace troupe {

namespace detail {

ObjectRef submit_method(const ObjectRef& actor, const CodeKey& method, const MethodOptions& options,
                        Arguments arguments);
void kill_actor(const ObjectRef& actor);
ObjectRef death_of(const ObjectRef& actor);
/// Whether this process has heard that the actor is gone for good. The first call asks the head to say so.
bool is_known_dead(const ObjectRef& actor);
/// Returns once this process has heard all that the head had to say of the actors that it follows.
void await_news_of_deaths(const ObjectRef& any_actor);
ObjectRef restart_of(const ObjectRef& actor, std::uint32_t seen);

}  // namespace detail

template <class Class>
class ActorGroup;
template <class Class>
class ActorPool;

/// Describes a restart of an actor. `count` is 0 the first time that the actor starts in a new cluster.
struct Restart {
  std::uint32_t count = 0;  ///< In this cluster. A move or an upgrade counts too.
  std::string cause;
};

/// A handle to an actor. It can be copied, passed to tasks and kept inside values, and is callable from
/// any thread. An actor without a name is destroyed when its last handle and last call are gone.
template <class Class>
class Actor {
 public:
  /// An empty handle. Using it throws InvalidArgument.
  Actor() = default;
  explicit Actor(detail::ObjectRef token) : token_{std::move(token)} {}

  /// Calls a method and returns its Future or Stream. One process's calls start in the order made.
  template <auto Method, class... Given>
  detail::HandleOf<Method> call(const MethodOptions& options, Given&&... arguments) const {
    detail::check_method_of<Method, Class>();
    return detail::HandleOf<Method>{detail::bind_arguments(
        typename detail::ShapeOf<Method>::Parameters{},
        [&](detail::Arguments bound) {
          return detail::submit_method(token_, detail::code_key<Method, Class>, options, bound);
        },
        std::forward<Given>(arguments)...)};
  }
  template <auto Method, class... Given>
    requires(!detail::starts_with<MethodOptions, Given...>)
  detail::HandleOf<Method> call(Given&&... arguments) const {
    return call<Method>(MethodOptions{}, std::forward<Given>(arguments)...);
  }

  /// Ends the actor now, with no restart, and returns once its name is free. Its unfinished calls fail
  /// with ActorDied. A durable actor's state stays.
  void kill() const { detail::kill_actor(token_); }

  /// Settles with the cause once the actor is gone for good. It does not keep the actor alive.
  [[nodiscard]] Future<std::string> death() const { return Future<std::string>{detail::death_of(token_)}; }

  /// Settles once the actor serves again after more than `seen` restarts, which may be at once. Fails with
  /// ActorDied if it is gone for good. It does not keep the actor alive.
  [[nodiscard]] Future<Restart> next_restart(std::uint32_t seen = 0) const {
    return Future<Restart>{detail::restart_of(token_, seen)};
  }

  /// Whether this handle is not empty. It does not say whether the actor is alive; use `death` for that.
  [[nodiscard]] bool valid() const { return token_ != nullptr; }
  bool operator==(const Actor&) const = default;

  using PacksEmptyAsNil = void;
  static void describe_schema(detail::SchemaWriter& schema) {
    schema.set_kind(detail::TypeKind::Handle);
    schema.add_part({&typeid(Actor)});
  }
  template <class Packer>
  void msgpack_pack(Packer& /*packer*/) const {
    detail::ValueWriter::current().write_reference(token_);
  }
  void msgpack_unpack(const msgpack::object& packed) {
    token_ = detail::ValueReader::current().reference(packed);
  }

 private:
  friend class ActorGroup<Class>;
  friend class ActorPool<Class>;

  detail::ObjectRef token_;
};

}  // namespace troupe
