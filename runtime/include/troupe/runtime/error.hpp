#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace troupe {

/// Why something failed. Codes cross process boundaries, so new ones go at the end.
enum class ErrorCode : std::uint8_t {
  Internal,         ///< A bug in Troupe.
  InvalidArgument,  ///< A wrong option, config or call.
  InvalidData,      ///< A file or message whose content cannot be used.
  NotFound,         ///< A file or name that does not exist.
  AlreadyExists,    ///< A name or output that is taken.
  Unsupported,      ///< A feature that this build or machine lacks.
  Io,               ///< The operating system refused an operation.
  DiskFull,         ///< No space is left for a write.
  OutOfMemory,      ///< A store or device has no room, or the memory monitor stopped the call.
  LimitExceeded,    ///< A value is past a stated limit of size or nesting.
  Timeout,          ///< A deadline passed.
  Cancelled,        ///< The work was cancelled.
  TaskFailed,       ///< The user's code threw something other than a troupe::Error.
  WorkerDied,       ///< The process running a task ended, and no retry is left.
  ActorDied,        ///< The actor is gone, or crashed during the call.
  ObjectLost,       ///< A value is gone and cannot be rebuilt.
  OwnerDied,        ///< The process that owned a future ended.
  Unschedulable,    ///< No node can ever meet a request.
  Unregistered,     ///< A function or class is missing from the Registry.
  TypeMismatch,     ///< Caller and callee disagree about a function's types.
  PeerLost,         ///< Another rank of a collective died or stopped answering.
  DeviceLost,       ///< A GPU context is unusable. A worker that lets this escape is replaced.
  Disconnected,     ///< The runtime has shut down or lost its cluster.
};

/// The enumerator's name, such as "WorkerDied".
[[nodiscard]] std::string_view to_string(ErrorCode code) noexcept;

/// The base of every failure that Troupe throws. An Error that escapes a task reaches the caller's
/// `get()` with the same code.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error{message}, code_{code} {}

  [[nodiscard]] ErrorCode code() const noexcept { return code_; }

  /// Throws a copy of this error as the type that belongs to its code.
  [[noreturn]] void raise() const;

 private:
  ErrorCode code_;
};

/// The exception type of one code, so that callers can catch just that one.
template <ErrorCode Code>
class ErrorOf : public Error {
 public:
  explicit ErrorOf(const std::string& message) : Error{Code, message} {}
};

using InternalError = ErrorOf<ErrorCode::Internal>;
using InvalidArgument = ErrorOf<ErrorCode::InvalidArgument>;
using InvalidData = ErrorOf<ErrorCode::InvalidData>;
using NotFound = ErrorOf<ErrorCode::NotFound>;
using AlreadyExists = ErrorOf<ErrorCode::AlreadyExists>;
using Unsupported = ErrorOf<ErrorCode::Unsupported>;
using IoError = ErrorOf<ErrorCode::Io>;
using DiskFull = ErrorOf<ErrorCode::DiskFull>;
using OutOfMemory = ErrorOf<ErrorCode::OutOfMemory>;
using LimitExceeded = ErrorOf<ErrorCode::LimitExceeded>;
using Timeout = ErrorOf<ErrorCode::Timeout>;
using Cancelled = ErrorOf<ErrorCode::Cancelled>;
using TaskFailed = ErrorOf<ErrorCode::TaskFailed>;
using WorkerDied = ErrorOf<ErrorCode::WorkerDied>;
using ActorDied = ErrorOf<ErrorCode::ActorDied>;
using ObjectLost = ErrorOf<ErrorCode::ObjectLost>;
using OwnerDied = ErrorOf<ErrorCode::OwnerDied>;
using Unschedulable = ErrorOf<ErrorCode::Unschedulable>;
using Unregistered = ErrorOf<ErrorCode::Unregistered>;
using TypeMismatch = ErrorOf<ErrorCode::TypeMismatch>;
using PeerLost = ErrorOf<ErrorCode::PeerLost>;
using DeviceLost = ErrorOf<ErrorCode::DeviceLost>;
using Disconnected = ErrorOf<ErrorCode::Disconnected>;

/// Throws "<action>: <the text of errno>" as NotFound, DiskFull, OutOfMemory or IoError.
[[noreturn]] void throw_errno(std::string_view action);

}  // namespace troupe
