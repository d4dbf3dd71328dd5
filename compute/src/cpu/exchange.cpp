#include "cpu/exchange.hpp"

#include <troupe/runtime/error.hpp>

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <climits>
#include <random>
#include <thread>

namespace troupe::compute {

/// A rank's progress, followed in memory by its two boxes. The file starts out as zeros.
struct Exchange::RankHeader {
  std::atomic<std::uint32_t> round;
  std::atomic<std::uint32_t> joined;
  std::array<std::uint64_t, 2> tags;
};

namespace {

using namespace std::chrono_literals;

constexpr std::size_t exchange_page = 4096;
constexpr std::size_t rank_bytes = exchange_page + 2 * Exchange::box_bytes;
constexpr std::uint64_t exchange_version = 1;

/// Waking a sleeping core costs more than a short wait, so a rank polls this long before it sleeps.
constexpr auto polling_time = 300us;

/// The first page of the file.
struct GroupHeader {
  std::uint64_t version = exchange_version;
  std::uint64_t nonce = 0;  ///< Tells the group from a later file with the same process and descriptor.
  std::uint64_t world = 0;
};

flock lock_on_byte(std::size_t rank) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = static_cast<off_t>(rank), .l_len = 1};
}

}  // namespace

Exchange::OpenFile::~OpenFile() {
  if (descriptor >= 0) close(descriptor);
}

std::string Exchange::prepare(int descriptor, WorldSize world) {
  // Every rank needs room in a box for one float for each other rank.
  constexpr std::size_t most_ranks = box_bytes / sizeof(float);
  if (world.value == 0 || world.value > most_ranks) {
    throw InvalidArgument{"a group has from 1 to " + std::to_string(most_ranks) + " ranks, not " +
                          std::to_string(world.value)};
  }
  std::random_device entropy;
  const GroupHeader header{.nonce = std::uniform_int_distribution<std::uint64_t>{}(entropy),
                           .world = world.value};
  if (fchmod(descriptor, S_IRUSR | S_IWUSR) != 0 ||
      ftruncate(descriptor, static_cast<off_t>(exchange_page + world.value * rank_bytes)) != 0 ||
      pwrite(descriptor, &header, sizeof header, 0) != sizeof header) {
    throw_errno("cannot set up shared memory for the ranks");
  }
  return "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(descriptor) + "#" +
         std::to_string(header.nonce);
}

Exchange::Exchange(const std::string& address, Rank rank, std::chrono::milliseconds timeout)
    : file_{open(address.substr(0, address.find('#')).c_str(), O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)},
      rank_{rank},
      timeout_{timeout} {
  GroupHeader header;
  if (pread(file_.descriptor, &header, sizeof header, 0) != sizeof header ||
      header.version != exchange_version || !address.ends_with("#" + std::to_string(header.nonce))) {
    throw PeerLost{
        "rank " + std::to_string(rank.value) +
        " cannot open its group's shared memory: the process that made it has ended, or belongs to "
        "another machine or user"};
  }
  world_ = WorldSize{header.world};
  if (rank.value >= world_.value) {
    throw InvalidArgument{"a group of " + std::to_string(world_.value) + " has no rank " +
                          std::to_string(rank.value)};
  }
  const std::size_t bytes = exchange_page + world_.value * rank_bytes;
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_.descriptor, 0);
  if (memory == MAP_FAILED) throw_errno("cannot map the ranks' shared memory");
  mapping_ = Buffer{memory, bytes, [bytes](void* start) { munmap(start, bytes); }};
  memory_ = static_cast<std::byte*>(memory);

  flock lock = lock_on_byte(rank.value);
  if (fcntl(file_.descriptor, F_OFD_SETLK, &lock) != 0 || header_of(rank.value).joined.exchange(1) != 0) {
    throw AlreadyExists{"rank " + std::to_string(rank.value) + " has already joined this group"};
  }
}

Exchange::RankHeader& Exchange::header_of(std::size_t rank) const {
  return *reinterpret_cast<RankHeader*>(memory_ + exchange_page + rank * rank_bytes);
}

std::byte* Exchange::box(std::size_t rank, std::uint32_t round) const {
  return memory_ + 2 * exchange_page + rank * rank_bytes + round % 2 * box_bytes;
}

bool Exchange::has_left(std::size_t rank) const {
  flock lock = lock_on_byte(rank);
  return header_of(rank).joined != 0 && fcntl(file_.descriptor, F_OFD_GETLK, &lock) == 0 &&
         lock.l_type == F_UNLCK;
}

void Exchange::wait_for(std::size_t rank, std::chrono::steady_clock::time_point start) const {
  std::atomic<std::uint32_t>& round = header_of(rank).round;
  const std::uint32_t behind = round_ - 1;  // No rank is ever more than one round from another.
  while (round == behind) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited < polling_time) {
      std::this_thread::yield();
    } else if (has_left(rank) && round == behind) {
      throw PeerLost{"rank " + std::to_string(rank) + " has died or left its group"};
    } else if (waited > timeout_) {
      throw PeerLost{"rank " + std::to_string(rank) + " has not answered within " +
                     std::to_string(timeout_.count()) + " ms"};
    } else {
      const timespec nap{.tv_sec = 0, .tv_nsec = std::chrono::nanoseconds{50ms}.count()};
      syscall(SYS_futex, &round, FUTEX_WAIT, behind, &nap, nullptr, 0);
    }
  }
}

void Exchange::barrier(std::uint64_t tag) {
  if (broken_) throw PeerLost{"this group of ranks has already failed"};
  broken_ = true;  // Stays so if anything below throws.
  ++round_;
  RankHeader& own = header_of(rank_.value);
  own.tags.at(round_ % 2) = tag;
  own.round = round_;
  syscall(SYS_futex, &own.round, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);

  const auto start = std::chrono::steady_clock::now();
  for (std::size_t rank = 0; rank < world_.value; ++rank) {
    wait_for(rank, start);
    if (header_of(rank).tags.at(round_ % 2) != tag) {
      throw InvalidArgument{"ranks " + std::to_string(rank_.value) + " and " + std::to_string(rank) +
                            " called different collective operations, or passed different sizes"};
    }
  }
  broken_ = false;
}

}  // namespace troupe::compute
