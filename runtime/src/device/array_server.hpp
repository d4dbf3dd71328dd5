#pragma once

#include <troupe/runtime/detail/device_backend.hpp>

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "core.hpp"

namespace troupe::detail {

/// Keeps the device arrays that this worker has made, for as long as any process refers to them. It has a
/// thread of its own, so a long call does not hold up a reader. Callable from any thread, with or without the
/// loop's lock.
///
/// DEVICE-1 (whole when mapped): a reader gets an array only after the event that ends its writing.
class DeviceArrayServer {
 public:
  struct Entry {
    DeviceBackend* backend = nullptr;
    TypedAddress<DeviceOwnerInbox> owner;
    std::uint64_t bytes = 0;
    std::shared_ptr<DeviceMemory> memory;
    std::shared_ptr<DeviceEvent> written;  ///< Null until the array has been sent.
  };

  explicit DeviceArrayServer(Core& core);
  DeviceArrayServer(const DeviceArrayServer&) = delete;
  DeviceArrayServer& operator=(const DeviceArrayServer&) = delete;
  ~DeviceArrayServer();

  void keep(ObjectId array, Entry kept);
  void set_written(ObjectId array, std::shared_ptr<DeviceEvent> written);
  /// Empty if the array has spilled.
  [[nodiscard]] Entry find(ObjectId array);

  /// Settles the array's object with its bytes.
  void copy_to_host(ObjectId array);
  /// The same, and then frees the GPU's memory.
  void spill(ObjectId array);
  void free(ObjectId array);
  /// Once `last_use` has passed, unmaps the memory and tells the GPU's owner.
  void release_after(std::shared_ptr<DeviceEvent> last_use, ObjectId array, Entry held);

 private:
  /// A job is run repeatedly until it returns true.
  using Job = std::function<bool()>;

  void post(Job job);
  void run();
  bool serve_reader(const Fd& reader, ObjectId& array);
  /// False if the array is still being written.
  bool try_copy_to_host(ObjectId array, std::optional<Failure>& failure);
  void free_now(ObjectId array);
  template <class Message>
  void tell(TypedAddress<DeviceOwnerInbox> owner, const Message& message);

  Core& core_;
  Fd listener_;
  EventFd wakeup_;
  std::mutex mutex_;  ///< Guards the next three. No other lock is taken under it.
  std::map<ObjectId, Entry> arrays_;
  std::list<Job> posted_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace troupe::detail
