#include "rlhf/phase_runner.hpp"

#include "files/output_file.hpp"
#include "rlhf/rlhf_config.hpp"

#include <fmt/chrono.h>

#include <ctime>

namespace troupe::train::rlhf {
namespace {

using Elapsed = std::chrono::steady_clock::duration;

void append_to_log(const std::filesystem::path& log, const std::string& sentence) {
  OutputFile file{log, OutputFile::Mode::Append};
  file.write(fmt::format("{:%FT%TZ} {}\n", fmt::gmtime(std::time(nullptr)), sentence));
  file.share();
}

[[noreturn]] void fail_phase(const PhaseJob& job, const Error& cause) {
  try {
    append_to_log(job.log, fmt::format("{} did not finish: {}", title_of(job.phase), cause.what()));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the cause, perhaps a full disk, matters more.
  }
  throw PhaseFailed{cause, job.phase};
}

Elapsed run_phase(const PhaseJob& job, const Clock& clock, const Notify& notify) {
  const Notify say = [&](const std::string& sentence) {
    notify(sentence);
    append_to_log(job.log, sentence);
  };
  const auto start = clock();
  try {
    make_folder(job.log.parent_path());
    say(title_of(job.phase) + " begins");
    job.work(say);
    const Elapsed taken = clock() - start;
    say(fmt::format("{} took {}", title_of(job.phase), clock_text(taken)));
    return taken;
  } catch (const Error& error) {
    fail_phase(job, error);
  } catch (const std::exception& error) {
    fail_phase(job, TaskFailed{error.what()});
  }
}

}  // namespace

std::string clock_text(Elapsed time) {
  const auto seconds = std::chrono::round<std::chrono::seconds>(time).count();
  return fmt::format("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
}

void run_phases(const std::vector<PhaseJob>& jobs, const Clock& clock, const Notify& notify) {
  std::vector<Elapsed> times;
  times.reserve(jobs.size());
  for (const PhaseJob& job : jobs) times.push_back(run_phase(job, clock, notify));

  const auto report = [&](const std::string& what, Elapsed time) {
    notify(fmt::format("{:<33}{}", what, clock_text(time)));
  };
  Elapsed total{};
  for (std::size_t index = 0; index < jobs.size(); ++index) {
    report(title_of(jobs[index].phase), times[index]);
    total += times[index];
  }
  report("Total", total);
}

}  // namespace troupe::train::rlhf
