#include "output/progress.hpp"

#include "formats/versioned_json.hpp"

#include <arrow/util/base64.h>
#include <sys/xattr.h>

#include <array>
#include <sstream>

namespace troupe::datasets::detail {

constexpr int progress_version = 1;
constexpr const char* receipt_attribute = "user.troupe.write.v1";

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(WriteProgress, input, plan, tag, next_task, next_block, rows, files,
                                   schema, floors)

void save_progress(const std::string& path, WriteProgress progress) {
  progress.schema = arrow::util::base64_encode(progress.schema);
  for (std::string& min_schema : progress.floors) min_schema = arrow::util::base64_encode(min_schema);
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

void attach_receipt(const std::string& path, const WriteProgress& progress) {
  if (is_remote(path)) return;
  const std::string receipt =
      fmt::format("{} {} {} {}", progress.rows, progress.input, progress.plan, stamp_of_file(path));
  setxattr(path.c_str(), receipt_attribute, receipt.data(), receipt.size(), 0);
}

std::optional<Manifest> receipt_on(const std::string& path) {
  std::array<char, 256> receipt{};
  if (is_remote(path) || getxattr(path.c_str(), receipt_attribute, receipt.data(), receipt.size() - 1) <= 0)
    return std::nullopt;
  std::istringstream words{receipt.data()};
  Manifest manifest;
  std::string stamp;
  std::getline(words >> manifest.rows >> manifest.input >> manifest.plan >> std::ws, stamp);
  return stamp == stamp_of_file(path) ? std::optional{manifest} : std::nullopt;
}

}  // namespace troupe::datasets::detail
