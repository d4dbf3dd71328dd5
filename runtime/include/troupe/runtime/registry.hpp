#pragma once

#include <troupe/runtime/cluster_info.hpp>
#include <troupe/runtime/detail/callable.hpp>
#include <troupe/runtime/detail/exception_type.hpp>
#include <troupe/runtime/detail/kept_member.hpp>

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace troupe {

namespace detail {
class CodeTable;
struct Routine;
enum class Hook : bool { Start, Stop };
}  // namespace detail

/// The functions and actor classes of a program, by name. Fill it the same way in every process, before
/// `serve_if_worker`. Adding the same thing twice under one name changes nothing; giving a name to two
/// things throws AlreadyExists.
class Registry {
 public:
  /// Adds the methods of one actor class.
  template <class Class>
  class ActorClass {
   public:
    /// For Troupe's own use. Call `Registry::add_actor` to get one.
    ActorClass(Registry& registry, std::string name) : registry_{registry}, name_{std::move(name)} {}

    /// Registers a method, so that `Actor::call` can run it. Its full name is "Class.name". Builds that call
    /// each other's actors must use the same name.
    template <auto Method>
    ActorClass& add(std::string_view name) {
      if constexpr (detail::check_method_of<Method, Class>()) {
        registry_.insert_method(
            detail::code_key<0, Class>, detail::code_key<Method, Class>,
            detail::code_key<Method, detail::ClassOf<Method>>, name_ + "." + std::string{name},
            detail::callable_of<Method, Class>(typename detail::ShapeOf<Method>::Parameters{}));
      }
      return *this;
    }

    /// Names a member that a durable actor stores. It is restored after the constructor and before the first
    /// call. After renaming the member, give the name that it is stored under.
    template <auto Member>
    ActorClass& keep(std::string_view stored_as = detail::name_of<Member>) {
      registry_.keep(detail::code_key<0, Class>, detail::kept_member<Member, Class>(stored_as));
      return *this;
    }

    /// Deletes what an earlier build has stored under that name.
    ActorClass& discard(std::string_view stored_as) {
      registry_.discard(detail::code_key<0, Class>, stored_as);
      return *this;
    }

    /// Registers a method to run each time the actor starts or restarts. It runs after the state is restored
    /// and before the first call.
    template <auto Method>
    ActorClass& on_start() {
      return add_hook<Method>(detail::Hook::Start);
    }

    /// A method to run after the last call, when the actor ends cleanly, moves or is upgraded.
    template <auto Method>
    ActorClass& on_stop() {
      return add_hook<Method>(detail::Hook::Stop);
    }

   private:
    template <auto Method>
    ActorClass& add_hook(detail::Hook hook) {
      using Form = detail::ShapeOf<Method>;
      static_assert(std::is_same_v<typename Form::Parameters, detail::Types<>> && !Form::streams,
                    "troupe: a hook takes a Context& or nothing");
      if constexpr (detail::check_method_of<Method, Class>()) {
        registry_.set_hook(detail::code_key<0, Class>, hook,
                           detail::callable_of<Method, Class>(typename Form::Parameters{}));
      }
      return *this;
    }

    Registry& registry_;
    std::string name_;
  };

  Registry();
  Registry(const Registry& other);
  Registry& operator=(const Registry& other);
  ~Registry();

  /// Registers a function, so that `Context::call` can run it as a task. Processes identify the function by
  /// `name`, so it must be the same in every build that calls or runs it. Throws InvalidArgument for an empty
  /// name, and AlreadyExists if the name is taken or the function already has another name.
  template <auto Function>
  Registry& add(std::string_view name) {
    insert(detail::code_key<Function>, std::string{name},
           detail::callable_of<Function, void>(typename detail::ShapeOf<Function>::Parameters{}));
    return *this;
  }

  /// Adds an actor class. `Parameters` are its constructor's, without a leading `Context&`.
  template <class Class, class... Parameters>
  ActorClass<Class> add_actor(std::string_view name) {
    static_assert(std::is_constructible_v<Class, Parameters...> ||
                      std::is_constructible_v<Class, Context&, Parameters...>,
                  "troupe: list the constructor's parameter types: add_actor<Class, int, std::string>(name)");
    insert(detail::code_key<0, Class>, std::string{name},
           {.signature = detail::signature_text<void, Parameters...>(),
            .parameters = sizeof...(Parameters),
            .run = &detail::run_constructor<Class, Parameters...>,
            .describe = &detail::describe_parts<void, Parameters...>});
    return {*this, std::string{name}};
  }

  /// When a call throws an `Exception`, `get()` throws one too, with the same text and the listed members.
  template <class Exception, auto... Members>
  Registry& add_exception(std::string_view name) {
    if constexpr (!std::is_base_of_v<std::exception, Exception> ||
                  !(std::is_default_constructible_v<Exception> ||
                    std::is_constructible_v<Exception, std::string>)) {
      static_assert(
          sizeof(Exception) == 0,
          "troupe: an exception must derive from std::exception, and have a default constructor or one "
          "that takes its text");
    } else {
      static_assert(
          sizeof...(Members) > 0 || !detail::has_members_of_its_own<Exception>(),
          "troupe: list the exception's members, or they are lost: add_exception<E, &E::member>(name)");
      insert_exception(name, detail::exception_type<Exception, Members...>());
    }
    return *this;
  }

  /// Adds a function that each worker runs once, before any call, with `StartOptions::settings`. If it
  /// throws, the calls that needed the worker fail with its message.
  Registry& add_setup(std::function<void(const Settings&)> setup);

  /// For Troupe's own libraries. Throws AlreadyExists if another routine has that name.
  void add_routine(detail::Routine routine);

  [[nodiscard]] const detail::CodeTable& table() const { return *table_; }

 private:
  void insert(const detail::CodeKey& key, std::string name, detail::Callable callable);
  void insert_method(const detail::CodeKey& type, const detail::CodeKey& key,
                     const detail::CodeKey& as_declared, std::string name, detail::Callable callable);
  void insert_exception(std::string_view name, const detail::ExceptionType& type);
  void keep(const detail::CodeKey& type, detail::KeptMember member);
  void discard(const detail::CodeKey& type, std::string_view name);
  void set_hook(const detail::CodeKey& type, detail::Hook hook, detail::Callable callable);

  std::unique_ptr<detail::CodeTable> table_;
};

}  // namespace troupe
