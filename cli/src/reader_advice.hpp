#pragma once

// The data readers' messages recommend flags such as --encoding. Commands that take their files from a
// training config have no such flags, so they add where to use them.

#include <troupe/runtime/cluster_info.hpp>

#include <string>

namespace troupe::cli {

/// `message`, and if it names flags of the readers, a sentence that points to `troupe data convert`.
[[nodiscard]] std::string with_reader_advice(std::string message);

/// For `StartOptions::log`. It prints as a runtime does by default, with that advice after warnings.
void log_with_reader_advice(const LogRecord& record);

}  // namespace troupe::cli
