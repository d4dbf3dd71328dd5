#include "reader_advice.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <iterator>
#include <vector>

namespace troupe::cli {

std::string with_reader_advice(std::string message) {
  constexpr auto reader_flags = std::to_array<std::string_view>(
      {"--date-order", "--decimal", "--delimiter", "--encoding", "--format", "--keep-spaces", "--names",
       "--null", "--path-columns", "--quote", "--skip-bad-rows", "--skip-lines", "--type"});
  std::vector<std::string_view> named;
  std::ranges::copy_if(reader_flags, std::back_inserter(named), [&](std::string_view flag) {
    return message.find(fmt::format(" {}", flag)) != std::string::npos;
  });
  if (named.empty()) return message;
  return fmt::format(
      "{}. This command has no {}; use that in `troupe data convert FILE NEW.parquet`, and give this command "
      "the new file",
      message, fmt::join(named, " or "));
}

void log_with_reader_advice(const LogRecord& record) {
  const bool is_warning = record.kind == LogRecord::Kind::Warning;
  const std::string line =
      fmt::format("({}) {}\n", record.source, is_warning ? with_reader_advice(record.text) : record.text);
  std::FILE* stream = record.kind == LogRecord::Kind::Stdout ? stdout : stderr;
  std::fwrite(line.data(), 1, line.size(), stream);
  std::fflush(stream);
}

}  // namespace troupe::cli
