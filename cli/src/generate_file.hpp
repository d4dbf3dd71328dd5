#pragma once

#include <troupe/train/batch_inference.hpp>

namespace troupe::cli {

/// `troupe generate --input --output`. Returns the exit status.
int generate_file(const train::InferenceModel& model, const std::string& input, const std::string& output,
                  train::FileCompletionOptions options);

}  // namespace troupe::cli
