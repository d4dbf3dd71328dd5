#include <troupe/runtime/error.hpp>

#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

namespace troupe {
namespace {

constexpr auto code_names = std::to_array<std::string_view>(
    {"Internal",     "InvalidArgument", "InvalidData", "NotFound",      "AlreadyExists", "Unsupported",
     "Io",           "DiskFull",        "OutOfMemory", "LimitExceeded", "Timeout",       "Cancelled",
     "TaskFailed",   "WorkerDied",      "ActorDied",   "ObjectLost",    "OwnerDied",     "Unschedulable",
     "Unregistered", "TypeMismatch",    "PeerLost",    "DeviceLost",    "Disconnected"});
static_assert(code_names.size() == static_cast<std::size_t>(ErrorCode::Disconnected) + 1);

template <ErrorCode Code>
void throw_if_matching(const Error& error) {
  if (error.code() == Code) throw ErrorOf<Code>{error.what()};
}

ErrorCode code_of_errno(int number) {
  switch (number) {
    case ENOENT:
      return ErrorCode::NotFound;
    case ENOSPC:
    case EDQUOT:
      return ErrorCode::DiskFull;
    case ENOMEM:
      return ErrorCode::OutOfMemory;
    default:
      return ErrorCode::Io;
  }
}

}  // namespace

std::string_view to_string(ErrorCode code) noexcept {
  const auto index = static_cast<std::size_t>(code);
  return index < code_names.size() ? code_names[index] : "Unknown";
}

void Error::raise() const {
  [this]<std::size_t... Codes>(std::index_sequence<Codes...> /*codes*/) {
    (throw_if_matching<static_cast<ErrorCode>(Codes)>(*this), ...);
  }(std::make_index_sequence<code_names.size()>{});
  throw Error{code_, what()};  // A code from a newer release.
}

void throw_errno(std::string_view action) {
  const int number = errno;
  Error{code_of_errno(number), std::string{action} + ": " + std::generic_category().message(number)}.raise();
}

}  // namespace troupe
