#include "output/progress.hpp"

#include "formats/versioned_json.hpp"

#include <arrow/util/base64.h>

namespace troupe::datasets::detail {

constexpr int progress_version = 1;

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(WriteProgress, input, plan, tag, next_task, next_block, rows, files,
                                   schema, floors)

void save_progress(const std::string& path, WriteProgress progress) {
  progress.schema = arrow::util::base64_encode(progress.schema);
  for (std::string& floor : progress.floors) floor = arrow::util::base64_encode(floor);
  write_versioned_json(path, progress_version, progress);
}

WriteProgress load_progress(const std::string& path) {
  auto progress = read_versioned_json<WriteProgress>(path, progress_version);
  const auto decode = [&](std::string& text) {
    text = must<std::string>(arrow::util::base64_decode(text), path);
  };
  decode(progress.schema);
  std::ranges::for_each(progress.floors, decode);
  if (progress.tag.empty() || progress.tag.find_first_not_of("0123456789abcdef") != std::string::npos)
    throw InvalidData{path + " is damaged: its tag is not hexadecimal"};
  return progress;
}

}  // namespace troupe::datasets::detail
