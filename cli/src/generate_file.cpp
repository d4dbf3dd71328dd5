#include "generate_file.hpp"

#include <troupe/actors/runtime.hpp>

#include "progress_bar.hpp"
#include "stop_signals.hpp"
#include "training_commands.hpp"

#include <cstdio>
#include <mutex>

namespace troupe::cli {

int generate_file(const train::InferenceModel& model, const std::string& input, const std::string& output,
                  train::FileCompletionOptions options) {
  RowProgressBar bar{terminal_columns()};
  std::mutex bar_mutex;  // The pool's notices come from its own threads.
  const auto began = std::chrono::steady_clock::now();
  options.on_notice = [&](const std::string& sentence) {
    const std::lock_guard lock{bar_mutex};
    std::fputs((bar.interrupt() + sentence + "\n").c_str(), stderr);
  };
  options.completion.pool.on_notice = options.on_notice;
  options.on_progress = [&](const train::FileProgress& progress) {
    const std::lock_guard lock{bar_mutex};
    const RowsReport report{progress.finished, progress.rows, progress.tokens,
                            std::chrono::steady_clock::now() - began};
    std::fputs(bar.update(report).c_str(), stderr);
  };
  options.stop_requested = stop_signalled;

  Runtime runtime = start(training_code());
  try {
    const train::FileProgress done = train::complete_file(runtime, model, input, output, options);
    if (done.skipped != 0) {
      options.on_notice(fmt::format("{} of {} rows were skipped, and their {} is null", done.skipped,
                                    done.rows, options.completion.column));
    }
    fmt::print("{}\n", output);
    return 0;
  } catch (const Cancelled& stopped) {
    options.on_notice(stopped.what());
    runtime.shutdown();
    end_if_stop_signalled();
    return exit_failure;
  } catch (...) {
    std::fputs(bar.interrupt().c_str(), stderr);
    throw;
  }
}

}  // namespace troupe::cli
