#include "device/device_arrays.hpp"

#include <fmt/core.h>
#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <set>

#include "fibers/thread_origin.hpp"
#include "system/socket.hpp"

namespace troupe::detail {
namespace {

/// It must fit one value when it spills.
constexpr std::uint64_t largest_device_array = (std::uint64_t{4} << 30U) - 1024;
constexpr std::chrono::milliseconds cancellation_check_interval{100};

[[noreturn]] void throw_read_only() {
  throw InvalidArgument{"a DeviceArray cannot be changed once it has been sent or received; make a new one"};
}

/// DEVICE-2 (no dangling pointer): while this lives the memory is mapped here, whatever becomes of its
/// producer.
class GpuBlock final : public DeviceBlock {
 public:
  GpuBlock(DeviceArrayServer& server, DeviceBlockAddress address, DeviceArrayServer::Entry held, bool is_sent)
      : server_{server}, address_{std::move(address)}, held_{std::move(held)}, is_sent_{is_sent} {}
  GpuBlock(const GpuBlock&) = delete;
  GpuBlock& operator=(const GpuBlock&) = delete;

  ~GpuBlock() override {
    std::shared_ptr<DeviceEvent> last_use;
    try {
      last_use = held_.backend->record();
    } catch (const Error&) {  // NOLINT(*-empty-catch): a lost GPU runs nothing more.
    }
    server_.release_after(std::move(last_use), id(), std::move(held_));
  }

  [[nodiscard]] const void* data() const override { return held_.memory->data(); }
  [[nodiscard]] void* mutable_data() const override {
    if (is_sent_) throw_read_only();
    return held_.memory->data();
  }
  [[nodiscard]] DeviceBackend* backend() const override { return held_.backend; }
  void copy_to_host(std::span<std::byte> to) const override {
    std::unique_lock lock{mutex_};
    const std::unique_ptr<DeviceEvent> written = record_all_streams();
    lock.unlock();
    held_.backend->download(to, data(), *written);
  }

  void add_stream(CUstream_st* stream) override {
    held_.backend->order(held_.backend->stream(), stream);
    const std::lock_guard lock{mutex_};
    other_streams_.insert(stream);
  }
  void remove_stream(CUstream_st* stream) override {
    const std::lock_guard lock{mutex_};
    other_streams_.erase(other_streams_.find(stream));
    held_.backend->order(stream, held_.backend->stream());
  }

  DeviceBlockAddress send() override {
    const std::lock_guard lock{mutex_};
    if (!is_sent_) server_.set_written(id(), record_all_streams());
    is_sent_ = true;
    return address_;
  }

 private:
  [[nodiscard]] ObjectId id() const { return address_.on_host.object()->id; }
  [[nodiscard]] std::unique_ptr<DeviceEvent> record_all_streams() const {
    for (CUstream_st* stream : other_streams_) held_.backend->order(stream, held_.backend->stream());
    return held_.backend->record();
  }

  DeviceArrayServer& server_;
  DeviceBlockAddress address_;
  DeviceArrayServer::Entry held_;
  mutable std::mutex mutex_;
  std::multiset<CUstream_st*> other_streams_;
  std::atomic<bool> is_sent_;
};

/// It is passed on by its first address, so a later reader on that GPU still maps it.
class HostBlock final : public DeviceBlock {
 public:
  HostBlock(DeviceBlockAddress address, Array<std::byte> bytes)
      : address_{std::move(address)}, bytes_{std::move(bytes)} {}

  [[nodiscard]] const void* data() const override { return bytes_.data(); }
  [[nodiscard]] void* mutable_data() const override { throw_read_only(); }
  [[nodiscard]] DeviceBackend* backend() const override { return nullptr; }
  void copy_to_host(std::span<std::byte> to) const override { std::ranges::copy(bytes_, to.begin()); }
  DeviceBlockAddress send() override { return address_; }

 private:
  DeviceBlockAddress address_;
  Array<std::byte> bytes_;
};

DeviceArrays& arrays_of(Core& core) {
  const EventLoop::Locked locked{core.loop};
  return core.device_arrays();
}

/// Needs the lock.
std::uint32_t index_of_gpu(Core& core, NodeId node, const std::string& uuid) {
  const std::optional<std::uint32_t> index =
      core.rpc.ask_if_known(node_at(node), FindGpu{.uuid = uuid}, kind_of<ListTasks>);
  if (!index)
    throw Unsupported{"device arrays need a later release of Troupe than node " + troupe::to_string(node) +
                      " runs"};
  return *index;
}

}  // namespace

DeviceArrays::Gpu& DeviceArrays::gpu_at(std::size_t position, OpenDeviceBackend open) {
  const std::vector<std::string>& uuids = core_.welcome.gpus;
  if (position >= uuids.size()) {
    throw InvalidArgument{
        fmt::format("a DeviceArray is to be on GPU {}, but this process has {}. Ask for one with `gpus`",
                    position, uuids.size())};
  }
  const std::lock_guard lock{mutex_};
  if (const auto found = gpus_.find(position); found != gpus_.end()) return found->second;
  Gpu gpu{open(uuids[position])};
  const EventLoop::Locked locked{core_.loop};
  gpu.index = index_of_gpu(core_, core_.welcome.self.node, uuids[position]);
  if (!server_) server_.emplace(core_);
  return gpus_[position] = std::move(gpu);
}

/// Other users of the GPU may leave less room than its owner counts on.
std::unique_ptr<DeviceMemory> DeviceArrays::allocate_memory(const Gpu& gpu, std::uint64_t bytes) {
  while (true) {
    std::string shortage;
    try {
      return gpu.backend->allocate(bytes);
    } catch (const OutOfMemory& error) {
      shortage = error.what();
    }
    try {
      ask(core_, device_owner_at(core_.welcome.self.node, gpu.index), MakeDeviceRoom{});
    } catch (const OutOfMemory& error) {
      throw OutOfMemory{shortage + ", and " + error.what()};
    }
  }
}

std::shared_ptr<DeviceBlock> DeviceArrays::allocate(std::size_t position, std::uint64_t bytes,
                                                    OpenDeviceBackend open) {
  if (bytes > largest_device_array)
    throw LimitExceeded{fmt::format("a DeviceArray of {} bytes is past the limit of 4 GiB", bytes)};
  const Gpu& gpu = gpu_at(position, open);
  DeviceArrayServer::Entry kept{gpu.backend.get(), device_owner_at(core_.welcome.self.node, gpu.index),
                                bytes};
  ObjectRef object;
  {
    const EventLoop::Locked locked{core_.loop};
    object = core_.caller.objects.make_device_array(gpu.index, bytes);
    core_.rpc.ask(kept.owner, ReserveDeviceArray{
                                  {}, object->id, gpu.backend->footprint(bytes), gpu.backend->total_bytes()});
  }
  try {
    kept.memory = allocate_memory(gpu, bytes);
  } catch (const Error&) {
    server().keep(object->id, kept);  // So that the reservation ends with the object.
    server().release_after(nullptr, object->id, kept);
    throw;
  }
  server().keep(object->id, kept);
  DeviceBlockAddress address{Future<Array<std::byte>>{std::move(object)}, core_.welcome.gpus[position],
                             bytes};
  return std::make_shared<GpuBlock>(server(), std::move(address), std::move(kept), false);
}

std::shared_ptr<DeviceBlock> DeviceArrays::upload(std::size_t position, std::span<const std::byte> bytes,
                                                  OpenDeviceBackend open) {
  std::shared_ptr<DeviceBlock> block = allocate(position, bytes.size(), open);
  block->backend()->upload(block->mutable_data(), bytes);
  return block;
}

std::shared_ptr<DeviceBlock> DeviceArrays::receive(const DeviceBlockAddress& address,
                                                   OpenDeviceBackend open) {
  const std::vector<std::string>& uuids = core_.welcome.gpus;
  const auto same_gpu = std::ranges::find(uuids, address.gpu);
  const std::size_t position =
      same_gpu != uuids.end() ? static_cast<std::size_t>(same_gpu - uuids.begin()) : 0;
  if (same_gpu != uuids.end() && address.on_host.object()->id.owner.node == core_.welcome.self.node) {
    if (std::shared_ptr<DeviceBlock> block = map(address, gpu_at(position, open))) return block;
  }
  Array<std::byte> bytes;
  try {
    const ObjectRef& object = address.on_host.object();
    if (object->role == Role::DeviceArray) server().copy_to_host(object->id);  // Nobody asks its own process.
    bytes = address.on_host.get();
  } catch (const OwnerDied& error) {
    throw ObjectLost{std::string{"a device array was lost with its producer: "} + error.what()};
  }
  if (uuids.empty()) return std::make_shared<HostBlock>(address, std::move(bytes));
  std::shared_ptr<DeviceBlock> copy = upload(position, bytes.span(), open);
  copy->send();
  return copy;
}

std::shared_ptr<DeviceBlock> DeviceArrays::map(const DeviceBlockAddress& address, const Gpu& gpu) {
  const ObjectId array = address.on_host.object()->id;
  DeviceArrayServer::Entry held{gpu.backend.get(), device_owner_at(array.owner.node, gpu.index),
                                address.bytes};
  if (!ask(core_, held.owner, HoldDeviceArray{.array = array})) return nullptr;
  try {
    held.memory = array.owner == core_.welcome.self ? server().find(array).memory
                                                    : map_from_producer(array, address.bytes, *gpu.backend);
  } catch (const Error&) {
    server().release_after(nullptr, array, held);
    throw;
  }
  if (held.memory) return std::make_shared<GpuBlock>(server(), address, std::move(held), true);
  server().release_after(nullptr, array, held);
  return nullptr;
}

std::shared_ptr<DeviceMemory> DeviceArrays::map_from_producer(ObjectId array, std::uint64_t bytes,
                                                              DeviceBackend& backend) {
  Fd descriptor;
  try {
    const Fd socket = connect_to(array_endpoint(core_.welcome.folder, array.owner));
    send(socket.get(), &array.serial, sizeof array.serial, MSG_NOSIGNAL);
    for (std::string note; !descriptor; descriptor = receive_descriptor(socket, note)) {
      const FiberCall* call = current_call(core_.fibers);
      if (call != nullptr && call->cancelled()) throw Cancelled{"it was cancelled"};
      await_readable(socket, std::chrono::steady_clock::now() + cancellation_check_interval);
    }
  } catch (const Cancelled&) {
    throw;
  } catch (const Error&) {
    return nullptr;
  }
  return backend.map(descriptor.get(), bytes);
}

std::shared_ptr<DeviceBlock> allocate_device_block(const Context& context, std::size_t gpu,
                                                   std::uint64_t bytes, OpenDeviceBackend open) {
  return arrays_of(context.core()).allocate(gpu, bytes, open);
}

std::shared_ptr<DeviceBlock> upload_device_block(const Context& context, std::size_t gpu,
                                                 std::span<const std::byte> bytes, OpenDeviceBackend open) {
  if (gpu > 0 || !context.gpus().empty()) return arrays_of(context.core()).upload(gpu, bytes, open);
  const DeviceBlockAddress address{context.put(Array<std::byte>{bytes, nullptr}), "", bytes.size()};
  return std::make_shared<HostBlock>(address, address.on_host.get());
}

std::shared_ptr<DeviceBlock> receive_device_block(const DeviceBlockAddress& address, OpenDeviceBackend open) {
  const ValueReader::Paused paused;
  return arrays_of(Core::of(address.on_host.object())).receive(address, open);
}

}  // namespace troupe::detail

namespace troupe {

DeviceStoreStats device_store_stats(const Context& context, const std::string& gpu) {
  for (const NodeInfo& node : context.nodes()) {
    if (!node.alive || std::ranges::count(node.gpus, gpu) == 0) continue;
    detail::Core& core = context.core();
    const detail::EventLoop::Locked locked{core.loop};
    const auto owner = detail::device_owner_at(node.id, detail::index_of_gpu(core, node.id, gpu));
    const detail::DeviceCounts counts = core.rpc.ask(owner, detail::AskDeviceStats{});
    return {counts.bytes, counts.arrays, counts.spilled_bytes};
  }
  throw NotFound{"no live node has the GPU " + gpu};
}

}  // namespace troupe
