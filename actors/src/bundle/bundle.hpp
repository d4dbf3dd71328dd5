#pragma once

// A bundle is what a node needs to run a program that it has never seen: bin/ holds the executable, lib/
// its own libraries, and work/ the job's working folder. Files travel by content hash, each once.

#include "protocol/job_messages.hpp"

namespace troupe::detail {

class Core;
struct WorkerProgram;

/// Names the folder that travels with a program.
inline constexpr const char* working_folder_variable = "TROUPE_WORKING_DIR";
inline constexpr const char* token_variable = "TROUPE_TOKEN";

/// Bundles a program, and gives the head the files that it lacks. Called without the lock.
Bundle upload_bundle(Core& core, const WorkerProgram& program);

}  // namespace troupe::detail
