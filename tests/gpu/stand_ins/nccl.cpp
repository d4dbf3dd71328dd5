// NCCL for tests. Ranks are processes that meet in shared memory. It ends the process when a documented
// rule is broken, and is as awkward as NCCL may be: every call is "in progress" for a while, an operation
// reaches its stream only then, a dead rank makes the others wait for ever, and an abort lets the stream
// go on with nothing written. An abort also waits for the work of other communicators. It also has two of
// NCCL's own failures: two ranks on one GPU of one host, and "Cuda failure 217" between GPUs without peer
// access.

#include <troupe/compute/tensor.hpp>

#include <fcntl.h>
#include <nccl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <span>
#include <string>

#include "gpu/emulator/emulator.hpp"

namespace troupe::emulator {
namespace {

constexpr int most_ranks = 4;
constexpr std::size_t most_bytes = std::size_t{16} << 20U;
constexpr int polls_in_progress = 2;

std::atomic<const char*> last_nccl_error = "";

std::string_view variable_or_empty(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

bool cumem_import_fails() {
  return variable_or_empty("STAND_IN_GPUS").find('p') != std::string_view::npos &&
         variable_or_empty("NCCL_CUMEM_HOST_ENABLE") != "0";
}

enum class Kind : std::uint8_t { AllReduce, ReduceScatter, AllGather };

struct Signature {
  Kind kind;
  std::size_t count;
  ncclDataType_t type;

  bool operator==(const Signature&) const = default;
};

/// One rank's part of the shared memory. Operations are numbered from 1.
struct Seat {
  std::size_t host_and_gpu;  ///< A hash.
  std::atomic<int> world;    ///< 0 until the rank has joined.
  std::atomic<std::uint64_t> offered;
  std::atomic<std::uint64_t> taken;
  Signature signature;
  alignas(float) std::byte data[most_bytes];
};
using Table = std::array<Seat, most_ranks>;

/// Shared with the work on the stream, which may outlive the communicator.
struct Membership {
  std::shared_ptr<Table> table;
  int rank = 0;
  int world = 0;
  std::atomic<bool> aborted = false;

  [[nodiscard]] std::span<Seat> seats() const { return std::span{*table}.first(world); }
  [[nodiscard]] Seat& own() const { return table->at(rank); }
  [[nodiscard]] bool all_reached(std::atomic<std::uint64_t> Seat::* counter, std::uint64_t number) const {
    return std::ranges::all_of(seats(), [&](const Seat& seat) { return seat.*counter >= number; });
  }
};

struct Exchange {
  std::shared_ptr<Membership> group;
  std::uint64_t number;
  Signature signature;
  const std::byte* send;
  std::byte* receive;

  [[nodiscard]] std::size_t part_bytes() const {
    if (signature.type == ncclUint8) return signature.count;
    return signature.count * (signature.type == ncclFloat32 ? 4 : 2);
  }
  [[nodiscard]] std::size_t bytes_if(Kind whole) const {
    return part_bytes() * (signature.kind == whole ? group->world : 1);
  }

  void check_buffers() const {
    const std::size_t sent = bytes_if(Kind::ReduceScatter);
    const std::size_t received = bytes_if(Kind::AllGather);
    const std::size_t own_part = group->rank * part_bytes();
    const bool apart = send + sent <= receive || receive + received <= send;
    const bool in_place = send + (signature.kind == Kind::ReduceScatter ? own_part : 0) ==
                          receive + (signature.kind == Kind::AllGather ? own_part : 0);
    require(apart || in_place, "NCCL's buffers are apart, or in place at this rank's offset");
    require(sent <= most_bytes, "the stand-in exchanges at most 16 MiB");
  }

  bool operator()() const {
    if (group->aborted) return true;
    Seat& own = group->own();
    if (own.offered < number) {
      if (!group->all_reached(&Seat::taken, number - 1)) return false;
      own.signature = signature;
      std::memcpy(own.data, send, bytes_if(Kind::ReduceScatter));
      own.offered = number;
    }
    if (!group->all_reached(&Seat::offered, number)) return false;
    combine();
    own.taken = number;
    return true;
  }

  void combine() const {
    const std::size_t first = signature.kind == Kind::ReduceScatter ? group->rank * signature.count : 0;
    for (int rank = 0; rank < group->world; ++rank) {
      const Seat& seat = group->seats()[rank];
      require(seat.signature == signature, "all ranks call the same operations in the same order");
      if (signature.kind == Kind::AllGather) {
        std::memcpy(receive + rank * part_bytes(), seat.data, part_bytes());
      } else if (signature.type == ncclFloat32) {
        add_terms(reinterpret_cast<const float*>(seat.data) + first, rank == 0);
      } else {
        add_terms(reinterpret_cast<const compute::BFloat16*>(seat.data) + first, rank == 0);
      }
    }
  }

  static float sum_of(float a, float b) { return a + b; }
  static compute::BFloat16 sum_of(compute::BFloat16 a, compute::BFloat16 b) {
    return compute::BFloat16::from(a.value() + b.value());
  }

  template <class Number>
  void add_terms(const Number* terms, bool is_first) const {
    auto* sums = reinterpret_cast<Number*>(receive);
    for (std::size_t i = 0; i < signature.count; ++i)
      sums[i] = is_first ? terms[i] : sum_of(sums[i], terms[i]);
  }
};

}  // namespace
}  // namespace troupe::emulator

struct ncclComm {  // NOLINT(readability-identifier-naming): nccl.h declares it.
  std::shared_ptr<troupe::emulator::Membership> group = std::make_shared<troupe::emulator::Membership>();
  std::uint64_t operations = 0;
  bool finalized = false;
  int polls_left = 0;
  std::function<bool()> completion;  ///< While "in progress": returns whether that is over.
  std::atomic_flag entered;
};

namespace troupe::emulator {
namespace {

/// Marks the calling thread as inside NCCL.
class Entry {
 public:
  explicit Entry(ncclComm_t comm) : comm_{comm} {
    require(!comm->entered.test_and_set(), "one thread at a time uses a communicator");
  }
  Entry(const Entry&) = delete;
  Entry& operator=(const Entry&) = delete;
  ~Entry() { comm_->entered.clear(); }

 private:
  ncclComm_t comm_;
};

ncclResult_t begin_call(ncclComm_t comm, std::function<bool()> completion) {
  const Entry entry{comm};
  require(!comm->completion, "a communicator is not used while it is in progress");
  require(!comm->finalized, "a communicator is not used after ncclCommFinalize");
  comm->polls_left = polls_in_progress;
  comm->completion = std::move(completion);
  return ncclInProgress;
}

ncclResult_t begin_exchange(ncclComm_t comm, const Signature& signature, const void* send, void* receive,
                            cudaStream_t stream) {
  require(signature.kind == Kind::AllGather ? signature.type == ncclUint8
                                            : signature.type == ncclFloat32 || signature.type == ncclBfloat16,
          "the stand-in gathers bytes, and sums fp32 and bf16");
  if (comm->group->world > 1 && cumem_import_fails()) {
    last_nccl_error = "Cuda failure 217 'peer access is not supported between these two devices'";
    return ncclUnhandledCudaError;
  }
  const Exchange exchange{comm->group, ++comm->operations, signature, static_cast<const std::byte*>(send),
                          static_cast<std::byte*>(receive)};
  exchange.check_buffers();
  return begin_call(comm, [=] {
    enqueue(stream, exchange);
    return true;
  });
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {

ncclResult_t ncclGetVersion(int* code) {
  *code = NCCL_VERSION_CODE + controls().nccl_version_offset;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t /*result*/) { return "a stand-in's failure"; }
const char* ncclGetLastError(ncclComm_t /*comm*/) { return last_nccl_error; }

/// The id is a path that exists only while the process that made it does.
ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const int file = memfd_create("stand-in-nccl", MFD_CLOEXEC);
  if (file < 0 || ftruncate(file, sizeof(Table)) != 0) return ncclSystemError;
  std::memset(id->internal, 0xF0, sizeof id->internal);
  std::snprintf(id->internal, sizeof id->internal, "/proc/%d/fd/%d", getpid(), file);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int world, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  require(config->magic == 0xcafebeef && config->size == sizeof *config,
          "a config starts from its initializer");
  require(config->blocking == 0, "Troupe never lets NCCL block");
  require(rank >= 0 && rank < world && world <= most_ranks, "a rank is in its group, of at most 4 here");
  require(id.internal[sizeof id.internal - 1] == '\xF0', "every byte of an id is passed on");
  const int file = open(id.internal, O_RDWR | O_CLOEXEC);
  if (file < 0) return ncclSystemError;
  void* memory = mmap(nullptr, sizeof(Table), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  if (memory == MAP_FAILED) return ncclSystemError;

  *comm = new ncclComm;
  Membership& group = *(*comm)->group;
  group.table = {static_cast<Table*>(memory), [](Table* table) { munmap(table, sizeof(Table)); }};
  group.rank = rank;
  group.world = world;
  group.own().host_and_gpu = std::hash<std::string_view>{}(variable_or_empty("NCCL_HOSTID")) + current_gpu();
  require(group.own().world.exchange(world) == 0, "an id serves one group, and each rank joins once");
  return begin_call(*comm, [&group] {
    if (!std::ranges::all_of(group.seats(), [&](const Seat& seat) { return seat.world == group.world; })) {
      return false;
    }
    require(std::ranges::count(group.seats(), group.own().host_and_gpu, &Seat::host_and_gpu) == 1,
            "no two ranks are on one GPU of one host");
    return true;
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  const Entry entry{comm};
  if (comm->completion && --comm->polls_left < 0 && comm->completion()) comm->completion = nullptr;
  *state = comm->completion ? ncclInProgress : ncclSuccess;
  if (controls().nccl_async_error != 0)
    *state = static_cast<ncclResult_t>(controls().nccl_async_error.load());
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* send, void* receive, std::size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  require(op == ncclSum, "the stand-in only sums");
  hang_if_chosen(__func__);
  return begin_exchange(comm, {Kind::AllReduce, count, type}, send, receive, stream);
}

ncclResult_t ncclReduceScatter(const void* send, void* receive, std::size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  require(op == ncclSum, "the stand-in only sums");
  return begin_exchange(comm, {Kind::ReduceScatter, count, type}, send, receive, stream);
}

ncclResult_t ncclAllGather(const void* send, void* receive, std::size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return begin_exchange(comm, {Kind::AllGather, count, type}, send, receive, stream);
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  const ncclResult_t result =
      begin_call(comm, [comm] { return comm->group->all_reached(&Seat::taken, comm->operations); });
  comm->finalized = true;
  return result;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  hang_if_chosen(__func__);
  require(!comm->entered.test_and_set(), "one thread at a time uses a communicator");
  require(comm->finalized && !comm->completion,
          "ncclCommDestroy blocks unless ncclCommFinalize has completed");
  ++counts().nccl_clean_shutdowns;
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  hang_if_chosen(__func__);
  require(!comm->entered.test_and_set(), "no other thread is inside NCCL during an abort");
  comm->group->aborted = true;
  wait_for_all_streams();  // NCCL frees GPU memory here.
  ++counts().nccl_aborts;
  delete comm;
  return ncclSuccess;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

}  // namespace troupe::emulator
