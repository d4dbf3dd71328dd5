#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <unordered_map>
#include <vector>

#include "caller/caller_environment.hpp"
#include "caller/object.hpp"

namespace troupe::detail {

/// The objects that a process owns or borrows, and the counting of references between processes.
///
/// OBJECT-2 (no early free): whoever sends an id holds the object until the receiver releases it, and a
/// receiver that got it from a third process releases only once the owner has counted it.
/// OBJECT-3 (no leak): every hold ends, by a release or by the death of the process it is for.
class ObjectTable {
 public:
  /// Starts making a lost object again, or returns false if it has no recipe.
  using Rebuild = std::function<bool(const ObjectRef&)>;

  ObjectTable(CallerEnvironment env, ObjectHome& home, Rebuild rebuild)
      : env_{env}, home_{home}, rebuild_{std::move(rebuild)} {}

  ObjectRef make();
  /// Makes an object that `find` can look up at once.
  ObjectRef make_listed();
  ObjectRef make_device_array(std::uint32_t gpu, std::uint64_t bytes);
  /// The object of an id that this process has been told by the head. Those that the head made are not
  /// counted.
  ObjectRef adopt(ObjectId id) { return receive(id, head_address); }
  [[nodiscard]] ObjectRef find(ObjectId id) const;
  [[nodiscard]] bool owns(ObjectId id) const { return id.owner == env_.self(); }

  /// These two do nothing to an object that has settled.
  void settle(const ObjectRef& object, Payload value);
  void fail(const ObjectRef& object, std::shared_ptr<const Failure> failure);
  void fail(const ObjectRef& object, Failure failure);

  /// Makes sure that a borrowed object's outcome is on its way.
  void want(const ObjectRef& object);
  /// Runs `listener` from `run_listeners`, once `object` has settled.
  void when_settled(const ObjectRef& object, std::function<void()> listener);
  /// Runs `listener` once: with null when all have values, or with the first failure.
  void when_all(const std::vector<ObjectRef>& objects,
                std::function<void(const std::shared_ptr<const Failure>&)> listener);
  /// Has an object whose block could not be read made again, or failed.
  void report_lost(const ObjectRef& object, BlockId block);

  /// A value that is sent must be passed to `receive`, even if it is not wanted, or its references leak.
  SentValue send(const Payload& value, Address to);
  std::vector<SentArgument> send(const std::vector<Input>& inputs, Address to);
  Payload receive(SentValue value, Address from);
  /// For what a worker has made for this process.
  Payload receive_result(SentValue value, Address from);
  std::vector<Input> receive(std::vector<SentArgument> arguments, Address from);

  /// Whether another process holds a reference that this one keeps alive.
  [[nodiscard]] bool lends() const { return !holds_.empty(); }
  [[nodiscard]] bool registering() const { return !registering_.empty(); }

  [[nodiscard]] bool has_due_listeners() const { return !due_.empty(); }
  void run_listeners();
  void on_released(const ReleasedObject& released);
  void on_death(const ProcessGone& gone);
  void fail_borrowed(const Failure& failure);

  void on(Address from, const Borrow& message);
  void on(Address from, const Borrowed& message);
  void on(Address from, const Release& message);
  void on(Address from, const Fetch& message);
  void on(Address from, Fetched message);

 private:
  struct Hold {
    ObjectRef object;
    std::uint64_t count = 0;
  };
  struct Registration {
    ObjectRef object;
    Address sender;
  };

  void add_to_list(const ObjectRef& object);
  ObjectId send(const ObjectRef& object, Address to);
  ObjectRef receive(ObjectId id, Address from);
  void release(ObjectId id, Address to);
  void free(const Payload& value);
  void announce(const ObjectRef& object);

  CallerEnvironment env_;
  ObjectHome& home_;
  Rebuild rebuild_;
  std::uint64_t last_serial_ = 0;
  std::uint64_t last_device_array_ = 0;
  std::unordered_map<ObjectId, std::weak_ptr<Object>> listed_;
  std::unordered_map<Address, std::unordered_map<ObjectId, Hold>> holds_;
  std::unordered_map<ObjectId, Registration> registering_;
  std::deque<std::function<void()>> due_;
};

}  // namespace troupe::detail
