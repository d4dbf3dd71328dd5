#pragma once

#include <troupe/runtime/detail/codec.hpp>

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "protocol/call_messages.hpp"

namespace troupe::detail {

struct Fiber;
struct Recipe;

/// An encoded value as a process holds it: its bytes, or the block that has them.
struct Payload {
  std::string bytes;
  std::optional<Block> block;
  std::vector<ObjectRef> references;

  /// Encodes a value into `bytes`, whatever its size.
  static Payload of(Encodable value);
  [[nodiscard]] bool has_device_arrays() const;
};

struct ReadAgain {
  std::function<View(const std::string& why_lost)> read;
  int earlier_losses = 0;

  static std::shared_ptr<const ReadAgain> by(decltype(read) read) {
    return std::make_shared<ReadAgain>(ReadAgain{std::move(read)});
  }
};

/// One argument of a call: a small value, or the object that has it.
struct Input {
  Payload literal;
  ObjectRef future;
};

struct StreamBuffer {
  std::deque<ObjectRef> items;
  std::uint64_t received = 0;
  std::uint64_t limit = 0;  ///< What the producer has been allowed.
};

/// What ends when the last reference to an object does.
enum class Role : std::uint8_t { Value, Actor, Group, DeviceArray };

/// What must still be cleaned up after the last local reference to an object has gone.
struct ReleasedObject {
  ObjectId id;
  Role role = Role::Value;
  bool listed = false;
  Payload value;
  std::shared_ptr<const Recipe> recipe;
};

/// Collects the objects and pins that have been destroyed. A destructor can run on any thread, with or
/// without the process's lock, so it only queues a note here. The event loop acts on the notes later.
class ObjectHome : public std::enable_shared_from_this<ObjectHome> {
 public:
  struct Notes {
    std::vector<ReleasedObject> objects;
    std::vector<BlockId> pins;
    std::vector<std::string> unread_failures;
  };

  virtual ~ObjectHome() = default;

  /// The home of an object. Throws InvalidArgument for null.
  static ObjectHome& of(const ObjectRef& object);

  void note_end(ReleasedObject released);
  void note_unpin(BlockId block);
  void note_unread(std::string failure);
  /// A failure to share among futures. If the last of them goes before `mark_read`, that is noted.
  std::shared_ptr<const Failure> expect_reader(Failure failure);
  [[nodiscard]] bool has_notes() const { return has_notes_.load(); }
  Notes take_notes();
  /// Drops the notes, and all later ones.
  void stop_noting();

  /// Throws InvalidArgument if `object` is empty or from another runtime, and Disconnected if it is from
  /// before this runtime lost its cluster. Needs no lock.
  void check_own(const ObjectRef& object) const;
  /// Says that this serves the same runtime as `first` did, which has lost its cluster.
  void succeed(const ObjectHome& first) { first_ = &first; }

  /// Wakes whoever waits for `object`. Called with the lock.
  virtual void wake_waiters(Object& object) = 0;
  virtual void on_unread_failure(const std::string& /*message*/) {}
  /// These two are for this process's own device arrays. One's object settles with its bytes only once
  /// another process wants them on the host.
  virtual void on_device_array_wanted(ObjectId /*array*/) {}
  virtual void on_device_array_ended(ObjectId /*array*/) {}

 private:
  virtual void on_note() = 0;

  const ObjectHome* first_ = this;  ///< Only compared.
  std::mutex mutex_;
  Notes notes_;
  std::atomic<bool> has_notes_ = false;
  bool stopped_ = false;
};

/// For a failure that is about to be thrown or sent. Needs the lock.
const Failure& mark_read(const std::shared_ptr<const Failure>& failure);

/// One process's record of a future's value. Guarded by that process's lock.
///
/// OBJECT-1 (settles once): the outcome never changes, except that a lost block is made again.
class Object {
 public:
  Object(ObjectId id, std::shared_ptr<ObjectHome> home) : id{id}, home{std::move(home)} {}
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  ~Object();

  const ObjectId id;
  const std::shared_ptr<ObjectHome> home;
  Role role = Role::Value;
  bool settled = false;
  bool listed = false;         ///< Other processes may know its id.
  bool fetching = false;       ///< The owner has been asked for it.
  bool expects_reader = true;  ///< So a failure that nobody reads is logged.
  Payload value;
  std::shared_ptr<const Failure> failure;
  std::shared_ptr<const Recipe> recipe;
  std::unique_ptr<StreamBuffer> stream;
  std::vector<std::function<void()>> listeners;
  std::vector<Fiber*> sleepers;
  std::uint64_t last_scan = 0;  ///< Tells a wait for many objects that it was given this one twice.
};

}  // namespace troupe::detail
