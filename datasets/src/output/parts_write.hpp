#pragma once

#include "execution/execution.hpp"
#include "output/progress.hpp"
#include "output/staging.hpp"

#include <functional>

namespace troupe::datasets::detail {

/// One attempt to run a dataset in one schema. It shows `take` each segment for as long as `schema` holds,
/// and returns whether it did to the end. If not, `schema` is final afterwards.
bool run_in_one_schema(Execution& execution, Schema& schema, const std::function<void(const Segment&)>& take);

/// The start of a write, with the fingerprints of a plan and its input.
[[nodiscard]] WriteProgress new_progress(const Plan& plan, const WriteOptions& options);
/// Throws InvalidArgument, saying which has changed, unless the fingerprints are the same.
void require_same_write(const WriteProgress& now, const std::string& input, const std::string& plan,
                        const std::string& scraps);

/// Runs a plan whose tasks write their blocks, and notes after each how far it has come.
///
/// WRITE-2 (each row once): a run that goes on from saved progress ends with the files of one that was never
/// stopped.
[[nodiscard]] WriteProgress write_parts(Execution& execution, const Staging& staging, WriteProgress progress);

}  // namespace troupe::datasets::detail
