// Checks all that the asked phases need, and then runs them.

#include <troupe/datasets/files.hpp>
#include <troupe/train/rlhf.hpp>

#include "chat/chat_model.hpp"
#include "files/paths.hpp"
#include "registration.hpp"
#include "rlhf/inputs.hpp"
#include "rlhf/phases.hpp"
#include "rlhf/rlhf_config.hpp"
#include "trainer/run_folder.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace troupe::train::rlhf {
namespace {

/// The phases whose models this one starts from.
std::vector<Phase> prerequisites_of(Phase phase, const Config& config) {
  if (phase == Phase::Ppo) return {Phase::Sft, Phase::Reward};
  if (phase == Phase::Reward && config.reward_from.empty()) return {Phase::Sft};
  return {};
}

/// Whether `model.from` stands for step 1's model, which is neither asked for nor begun.
bool starts_from_tuned_model(const Config& config, const Options& options) {
  return !config.model.from.empty() && !options.phases.contains(Phase::Sft) &&
         !RunFolder{folder_of(config, Phase::Sft)}.holds_a_run();
}

std::vector<std::string> notices_of_tuned_model(const Config& config, const Options& options) {
  const ChatModel tuned = ChatModel::fine_tuned(config, options.hub);
  if (tuned.files.scores)
    throw InvalidArgument{
        "model.from is a reward model or classifier, which scores text and predicts no tokens"};
  std::vector<std::string> notices{
      fmt::format("Step 1 has not been run, so model.from, {}, is taken as its model", config.model.from)};
  const ChatFormat used = tuned.encoder.style().format;
  if (const auto own = own_chat_format(tuned.encoder.tokenizer(), tuned.source.files()); own && own != used) {
    notices.push_back(
        fmt::format(R"(data.chat_format is "{}", although the model was tuned in the format "{}")",
                    name_of(used), name_of(*own)));
  }
  return notices;
}

void require_inputs(Phase phase, const Config& config, const Options& options) {
  for (const Phase prerequisite : prerequisites_of(phase, config)) {
    const std::filesystem::path model = RunFolder{folder_of(config, prerequisite)}.model();
    if (options.phases.contains(prerequisite) || path_exists(model / "config.json")) continue;
    if (prerequisite == Phase::Sft && starts_from_tuned_model(config, options)) continue;
    throw NotFound{fmt::format("step {0} needs the model in {1}, which step {2} makes; run --step {2} first",
                               index_of(phase) + 1, model.string(), index_of(prerequisite) + 1)};
  }
}

void require_free_folder(Phase phase, const Config& config) {
  const RunFolder folder{folder_of(config, phase)};
  if (!folder.holds_a_run()) return;
  throw AlreadyExists{folder.path().string() +
                      " already holds a run; go on with --resume, or choose another run.output"};
}

/// So that a reward model that PPO cannot use is refused before any is trained.
void require_fitting_reward_base(const Config& config, const Options& options) {
  const ChatModel base = ChatModel::reward_base(config, options.hub);
  static_cast<void>(base.sequence_length(config));
  require_same_tokens(ChatModel::fine_tuned(config, options.hub).files, base.files);
}

/// So that PPO does not find, after two models have been trained, that it has no prompt to answer.
void require_answerable(const Config& config, const Options& options, const Preferences& rows,
                        const Preferences& held_out) {
  const ChatModel policy = ChatModel::fine_tuned(config, options.hub);
  const ChatModel scorer = options.phases.contains(Phase::Reward)
                               ? ChatModel::reward_base(config, options.hub)
                               : ChatModel::made_by(Phase::Reward, config);
  require_room_for_answers(config, policy, scorer, "data.train", rows);
  require_room_for_answers(config, policy, scorer, "data.validation", held_out);
}

/// A folder of data may hold the output, whose files are then no data.
Preferences read_rows(const Context& context, const Config& config, std::string_view key,
                      const std::vector<std::string>& entries) {
  const auto is_output = [&](const std::string& file) {
    return std::ranges::any_of(
        all_phases, [&](Phase phase) { return first_part_below(folder_of(config, phase), file) != ".."; });
  };
  try {
    std::vector<std::string> files = datasets::list_files(entries);
    std::erase_if(files, is_output);
    if (files.empty() && !entries.empty()) throw InvalidArgument{"it names only files that this run writes"};
    return read_preferences(context, files, config.data.locality, config.data.columns);
  } catch (const Error& error) {
    Error{error.code(), fmt::format("{}: {}", key, error.what())}.raise();
  }
}

void require_rows(Phase phase, const std::array<Preferences, 3>& parts, const Config& config) {
  if (!parts.at(index_of(phase)).empty()) return;
  throw InvalidArgument{fmt::format("a data.split of [{}] gives step {} none of the {} rows",
                                    fmt::join(config.split, ", "), index_of(phase) + 1,
                                    parts[0].size() + parts[1].size() + parts[2].size())};
}

}  // namespace

std::filesystem::path run(const Context& context, const Config& config, const Options& options) {
  require_added(context);
  check_settings(config);
  if (options.phases.empty()) throw InvalidArgument{"no step is asked for"};
  const FolderLock lock{full_path(config.output)};
  for (const Phase phase : options.phases) {
    require_inputs(phase, config, options);
    if (!options.resume) require_free_folder(phase, config);
  }
  if (options.phases.contains(Phase::Reward) && !config.reward_from.empty())
    require_fitting_reward_base(config, options);

  const DataConfig& data = config.data;
  const std::array<Preferences, 3> parts =
      divide_preferences(read_rows(context, config, "data.train", data.train), config.split, data.shuffle);
  const Preferences held_out = read_rows(context, config, "data.validation", data.validation);
  std::vector<PhaseJob> jobs;
  for (const Phase phase : options.phases) {
    require_rows(phase, parts, config);
    jobs.push_back({phase, log_of(config, phase), [&, phase](const Notify& notify) {
                      if (options.stop_requested && options.stop_requested())
                        throw Cancelled{"stopped on request"};
                      constexpr std::array work{fine_tune, train_reward_model, optimize_policy};
                      work.at(index_of(phase))(
                          {context, config, options, phase, parts.at(index_of(phase)), held_out, notify});
                    }});
  }
  if (options.phases.contains(Phase::Ppo) && jobs.size() > 1)
    require_answerable(config, options, parts.at(index_of(Phase::Ppo)), held_out);
  const Notify notify = options.on_notice ? options.on_notice : [](const std::string& /*sentence*/) {};
  if (starts_from_tuned_model(config, options))
    std::ranges::for_each(notices_of_tuned_model(config, options), notify);
  notify(fmt::format("The rows are divided {}, {} and {} among the steps, and {} are held out",
                     parts[0].size(), parts[1].size(), parts[2].size(), held_out.size()));
  run_phases(jobs, options.clock, notify);
  return RunFolder{folder_of(config, jobs.back().phase)}.model();
}

}  // namespace troupe::train::rlhf
