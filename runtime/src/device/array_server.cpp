#include "device/array_server.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "system/quiet_thread.hpp"
#include "system/socket.hpp"

namespace troupe::detail {
namespace {

/// CUDA's own waits cannot watch a socket too.
constexpr timespec event_poll_interval{.tv_sec = 0, .tv_nsec = 50'000};

/// Packs as an Array of bytes, which are copied from the GPU straight into the object store.
struct ArrayDownload {
  const DeviceArrayServer::Entry& array;

  template <class Packer>
  void msgpack_pack(Packer& /*packer*/) const {
    const std::span<char> room = ValueWriter::current().reserve_array(array.bytes, element_tag<std::byte>);
    if (!room.empty())
      array.backend->download(std::as_writable_bytes(room), array.memory->data(), *array.written);
  }
};

}  // namespace

DeviceArrayServer::DeviceArrayServer(Core& core)
    : core_{core}, listener_{listen_at(array_endpoint(core.welcome.folder, core.welcome.self))} {
  fcntl(listener_.get(), F_SETFL, O_NONBLOCK);
  thread_ = quiet_thread("troupe-arrays", [this] { run(); });
}

DeviceArrayServer::~DeviceArrayServer() {
  {
    const std::lock_guard lock{mutex_};
    stopping_ = true;
  }
  wakeup_.notify();
  thread_.join();
}

void DeviceArrayServer::keep(ObjectId array, Entry kept) {
  const std::lock_guard lock{mutex_};
  arrays_[array] = std::move(kept);
}

void DeviceArrayServer::set_written(ObjectId array, std::shared_ptr<DeviceEvent> written) {
  const std::lock_guard lock{mutex_};
  arrays_.at(array).written = std::move(written);
}

DeviceArrayServer::Entry DeviceArrayServer::find(ObjectId array) {
  const std::lock_guard lock{mutex_};
  const auto found = arrays_.find(array);
  return found == arrays_.end() ? Entry{} : found->second;
}

template <class Message>
void DeviceArrayServer::tell(TypedAddress<DeviceOwnerInbox> owner, const Message& message) {
  const EventLoop::Locked locked{core_.loop};
  core_.transport.send(owner, message);
  core_.loop.flush();
}

void DeviceArrayServer::post(Job job) {
  const std::lock_guard lock{mutex_};
  posted_.push_back(std::move(job));
  wakeup_.notify();
}

void DeviceArrayServer::run() {
  std::list<Job> jobs;
  while (true) {
    std::array<pollfd, 2> watched{
        {{.fd = wakeup_.descriptor(), .events = POLLIN}, {.fd = listener_.get(), .events = POLLIN}}};
    ppoll(watched.data(), watched.size(), jobs.empty() ? nullptr : &event_poll_interval, nullptr);
    if (watched[0].revents != 0) wakeup_.clear();
    if (Fd reader = watched[1].revents != 0 ? accept_or_pause(listener_) : Fd{}) {
      jobs.emplace_back([this, socket = std::make_shared<Fd>(std::move(reader)),
                         array = ObjectId{}]() mutable { return serve_reader(*socket, array); });
    }
    {
      const std::lock_guard lock{mutex_};
      if (stopping_) return;
      jobs.splice(jobs.end(), posted_);
    }
    jobs.remove_if([](const Job& job) { return job(); });
  }
}

/// A reader whose connection just closes asks for the bytes on the host, and so hears what is wrong.
bool DeviceArrayServer::serve_reader(const Fd& reader, ObjectId& array) {
  if (!array) {
    array.owner = core_.welcome.self;
    const ssize_t count = recv(reader.get(), &array.serial, sizeof array.serial, MSG_DONTWAIT);
    if (count != sizeof array.serial) return count >= 0 || errno != EAGAIN;
  }
  try {
    const Entry kept = find(array);
    if (!kept.written) return true;
    if (!kept.written->has_passed()) return false;  // DEVICE-1
    send_descriptor(reader, Fd{kept.memory->export_descriptor()}, "a");
  } catch (const Error&) {  // NOLINT(*-empty-catch)
  }
  return true;
}

bool DeviceArrayServer::try_copy_to_host(ObjectId array, std::optional<Failure>& failure) {
  const Entry kept = find(array);
  ObjectRef object;
  {
    const EventLoop::Locked locked{core_.loop};
    object = core_.caller.objects.find(array);
    if (object && object->failure) failure = *object->failure;
    if (!object || object->settled || !kept.written) return true;
  }
  try {
    if (!kept.written->has_passed()) return false;
    const ArrayDownload download{kept};
    Payload bytes = core_.store.encode(Encodable{&download}, core_.welcome.self);
    const EventLoop::Locked locked{core_.loop};
    core_.caller.objects.settle(object, std::move(bytes));
    core_.loop.flush();
  } catch (const Error& error) {
    // A reader that let DeviceLost escape would be replaced, although its own GPU is sound.
    failure = {error.code() == ErrorCode::DeviceLost ? ErrorCode::ObjectLost : error.code(),
               std::string{"a device array cannot be copied to the host: "} + error.what()};
  }
  return true;
}

void DeviceArrayServer::copy_to_host(ObjectId array) {
  post([this, array] {
    std::optional<Failure> failure;
    if (!try_copy_to_host(array, failure)) return false;
    const EventLoop::Locked locked{core_.loop};
    if (!failure) return true;
    if (const ObjectRef object = core_.caller.objects.find(array))
      core_.caller.objects.fail(object, *failure);
    return true;
  });
}

void DeviceArrayServer::spill(ObjectId array) {
  post([this, array] {
    std::optional<Failure> failure;
    if (!try_copy_to_host(array, failure)) return false;
    if (!failure) {
      free_now(array);
    } else if (const Entry kept = find(array); kept.memory) {
      tell(kept.owner, DeviceSpillFailed{array, *failure});
    }
    return true;
  });
}

void DeviceArrayServer::free(ObjectId array) {
  post([this, array] {
    free_now(array);
    return true;
  });
}

void DeviceArrayServer::free_now(ObjectId array) {
  std::unique_lock lock{mutex_};
  auto entry = arrays_.extract(array);
  lock.unlock();
  if (!entry) return;
  entry.mapped().memory = nullptr;
  tell(entry.mapped().owner, DeviceArrayFreed{array});
}

void DeviceArrayServer::release_after(std::shared_ptr<DeviceEvent> last_use, ObjectId array, Entry held) {
  post([this, last_use = std::move(last_use), array, held = std::move(held)]() mutable {
    try {
      if (last_use && !last_use->has_passed()) return false;
    } catch (const Error&) {  // NOLINT(*-empty-catch): a lost GPU runs nothing more.
    }
    held.memory = nullptr;
    tell(held.owner, ReleaseDeviceArray{array});
    return true;
  });
}

}  // namespace troupe::detail
