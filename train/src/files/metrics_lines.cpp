#include "files/metrics_lines.hpp"

#include "files/json.hpp"

namespace troupe::train {
namespace {

constexpr int metrics_version = 1;

}  // namespace

std::string metrics_line(const std::map<std::string, double>& metrics) {
  std::string line = R"({"step":)" + std::to_string(static_cast<std::uint64_t>(metrics.at("step")));
  const auto append = [&](const Json& name, const Json& value) {
    line += "," + name.dump() + ":" + value.dump();
  };
  append("loss", metrics.at("loss"));
  for (const auto& [name, value] : metrics) {
    if (name != "step" && name != "loss" && name != "version") append(name, value);
  }
  append("version", metrics_version);
  return line + "}\n";
}

std::optional<std::uint64_t> step_of_metrics_line(std::string_view line) {
  const Json record = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!record.contains("step") || !record["step"].is_number_unsigned()) return std::nullopt;
  return record["step"].get<std::uint64_t>();
}

}  // namespace troupe::train
