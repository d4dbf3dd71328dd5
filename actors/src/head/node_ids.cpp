#include "head/node_ids.hpp"

#include <troupe/runtime/error.hpp>

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <cstdint>

#include "protocol/address.hpp"

namespace troupe::detail {
namespace {

/// The file is this line, then a line with the last id in ten digits.
constexpr std::string_view node_ids_format = "troupe-node-ids 1\n";

std::string node_ids_text(std::uint32_t last) { return fmt::format("{}{:010}\n", node_ids_format, last); }

/// Keeps out the head of a killed daemon, which can outlive the start of the next one.
class NodeIdsLock {
 public:
  explicit NodeIdsLock(const Fd& file) : file_{file} {
    while (flock(file.get(), LOCK_EX) != 0 && errno == EINTR) {
    }
  }
  NodeIdsLock(const NodeIdsLock&) = delete;
  NodeIdsLock& operator=(const NodeIdsLock&) = delete;
  ~NodeIdsLock() { flock(file_.get(), LOCK_UN); }

 private:
  const Fd& file_;
};

}  // namespace

NodeIds::NodeIds(const std::string& state_folder) : path_{state_folder + "/node-ids"} {
  const std::string action = "cannot make " + path_;
  if (access(path_.c_str(), F_OK) != 0) {
    const std::string draft = path_ + ".draft";
    const Fd fresh = Fd::checked(open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600), action);
    write_all(fresh, node_ids_text(static_cast<std::uint32_t>(head_node)), action);
    if (fdatasync(fresh.get()) != 0 || std::rename(draft.c_str(), path_.c_str()) != 0) throw_errno(action);
    fsync(open_file(state_folder, Access::ReadOnly).get());
  }
  file_ = open_file(path_, Access::ReadWrite);
  static_cast<void>(read_last());
}

NodeId NodeIds::read_last() const {
  std::array<char, 64> room{};
  const std::string action = "cannot read " + path_;
  const ssize_t count = pread(file_.get(), room.data(), room.size(), 0);
  if (count < 0) throw_errno(action);
  std::uint32_t last = 0;
  std::from_chars(&room.at(node_ids_format.size()), &room.back(), last);
  if (last == 0 || std::string_view{room.data(), static_cast<std::size_t>(count)} != node_ids_text(last))
    throw InvalidData{path_ + " is damaged or from a newer Troupe; without it, node ids start at 2 again"};
  return NodeId{last};
}

void NodeIds::write_last(NodeId id) const {
  lseek(file_.get(), 0, SEEK_SET);
  write_all(file_, node_ids_text(static_cast<std::uint32_t>(id)), "cannot write " + path_);
}

NodeId NodeIds::next() {
  NodeId id{};
  {
    const std::lock_guard lock{mutex_};
    const NodeIdsLock against_other_heads{file_};
    id = read_last();
    if (id >= NodeId{UINT32_MAX - 1}) throw LimitExceeded{path_ + " says that every node id has been used"};
    write_last(next_id(id));
  }
  // Outside the lock, so that nodes that join together wait for the disk together.
  const std::string action = "cannot write " + path_;
  if (fdatasync(file_.get()) != 0) throw_errno(action);
  return id;
}

}  // namespace troupe::detail
