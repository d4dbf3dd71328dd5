#include "cap.hpp"

#include <troupe/runtime/error.hpp>

#include <sys/resource.h>

#include <ctime>
#include <fstream>

namespace troupe::testing {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr bool sanitized = true;
#else
constexpr bool sanitized = false;
#endif

class SoftLimit {
 public:
  SoftLimit(int resource, rlim_t value) : resource_{resource} {
    getrlimit(resource, &before_);
    const rlimit lowered{std::min(value, before_.rlim_cur), before_.rlim_max};
    if (setrlimit(resource, &lowered) != 0) throw std::runtime_error{"cannot set a limit"};
  }
  SoftLimit(const SoftLimit&) = delete;
  SoftLimit& operator=(const SoftLimit&) = delete;
  ~SoftLimit() { setrlimit(resource_, &before_); }

 private:
  int resource_;
  rlimit before_{};
};

rlim_t data_bytes() {
  std::ifstream status{"/proc/self/status"};
  for (std::string word; status >> word && word != "VmData:";) {
  }
  rlim_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes << 10U;
}

}  // namespace

std::string refusal_of(const std::function<void()>& attempt, std::uint64_t mebibytes) try {
  const SoftLimit time{RLIMIT_CPU, static_cast<rlim_t>(std::clock() / CLOCKS_PER_SEC) + (sanitized ? 60 : 6)};
  const SoftLimit memory{RLIMIT_DATA, sanitized ? RLIM_INFINITY : data_bytes() + (mebibytes << 20U)};
  attempt();
  return "it was accepted";
} catch (const Error& error) {
  return error.what();
} catch (const std::bad_alloc&) {
  return "it ran out of memory";
}

std::string repeated(const std::string& text, std::size_t times) {
  std::string result;
  for (; times > 0; --times) result += text;
  return result;
}

std::filesystem::path stretched(const std::filesystem::path& file, std::uint64_t bytes) {
  resize_file(file, bytes);
  return file;
}

}  // namespace troupe::testing
