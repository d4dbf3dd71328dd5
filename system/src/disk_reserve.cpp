#include "system/disk_reserve.hpp"

#include <troupe/runtime/error.hpp>

#include <fcntl.h>
#include <unistd.h>

namespace troupe::detail {
namespace {

constexpr off_t reserve_bytes = off_t{256} << 10U;
constexpr off_t reserve_step = 4096;

}  // namespace

DiskReserve::DiskReserve(const std::string& path)
    : file_{open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600)} {
  refill();
}

void DiskReserve::write(const std::function<void()>& change) {
  try {
    change();
  } catch (const Error&) {
    if (lseek(file_.get(), 0, SEEK_END) <= 0 || ftruncate(file_.get(), 0) != 0) throw;
    try {
      change();
    } catch (const Error&) {
      refill();
      throw;
    }
  }
  refill();
}

void DiskReserve::refill() const {
  off_t size = lseek(file_.get(), 0, SEEK_END);
  while (size >= 0 && size < reserve_bytes && posix_fallocate(file_.get(), size, reserve_step) == 0)
    size += reserve_step;
}

}  // namespace troupe::detail
