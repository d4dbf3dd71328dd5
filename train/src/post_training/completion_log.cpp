#include "post_training/completion_log.hpp"

#include "files/json.hpp"
#include "files/output_file.hpp"

#include <fmt/core.h>

namespace troupe::train::grpo {

void log_completions(const std::filesystem::path& run_folder, std::uint64_t step,
                     std::span<const RewardInput> inputs, std::span<const Completion> completions,
                     std::span<const double> rewards, std::span<const double> advantages) {
  constexpr int version = 1;
  std::string lines;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const nlohmann::ordered_json line{{"prompt", inputs[index].prompt},
                                      {"completion", inputs[index].completion},
                                      {"finished", inputs[index].finished},
                                      {"reward", rewards[index]},
                                      {"advantage", advantages[index]},
                                      {"tokens", completions[index].token_ids()},
                                      {"version", version}};
    lines += line.dump() + "\n";
  }
  make_folder(run_folder / "completions");
  write_atomically(run_folder / "completions" / fmt::format("step-{}.jsonl", step), lines);
}

bool is_completion_log(const std::filesystem::path& run_folder, const std::filesystem::path& file) {
  if (!file.filename().string().starts_with("step-")) return false;
  if (in_object_store(run_folder) || in_object_store(file))
    return file.parent_path() == run_folder / "completions";
  std::error_code absent;
  return equivalent(absolute(file).parent_path(), run_folder / "completions", absent);
}

}  // namespace troupe::train::grpo
