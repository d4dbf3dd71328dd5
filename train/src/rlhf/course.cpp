#include "rlhf/course.hpp"

#include <troupe/datasets/sequences.hpp>

#include "backend.hpp"
#include "checkpoint/spare.hpp"
#include "config/config_rules.hpp"
#include "files/metrics_lines.hpp"
#include "files/output_file.hpp"
#include "files/scalar_log.hpp"
#include "trainer/memory_check.hpp"
#include "trainer/run_folder.hpp"

#include <fmt/format.h>

#include <cmath>
#include <deque>
#include <numeric>
#include <set>

namespace troupe::train::rlhf {
namespace {

constexpr const char* updates_note = "updates";

void require_room(const Course& course, const RunConfig& run, const std::vector<NodeInfo>& nodes) {
  std::set<std::string> hosts;
  for (const NodeInfo& node : nodes) hosts.insert(node.host);
  if (hosts.size() > 1) return;  // This machine's memory says nothing of the others'.
  double needed = 0;
  for (const ModelPlan& model : course.models) {
    needed += static_cast<double>(run.workers) * TokenModel::bytes_per_rank(model.options(), {run.workers});
  }
  const double available = available_memory();
  if (needed <= available) return;
  constexpr double gib = 1 << 30U;
  throw OutOfMemory{
      fmt::format("this step needs about {:.1f} GiB of memory, and {:.1f} GiB is available; a smaller "
                  "micro_batch or data.sequence_length, or zero_stage = 3, would help",
                  needed / gib, available / gib)};
}

void require_finite(const Metrics& metrics, std::uint64_t step) {
  for (const auto& [name, value] : metrics) {
    if (std::isfinite(value)) continue;
    throw InvalidData{
        fmt::format("training diverged at step {}: {} is {}. Earlier checkpoints are kept; a lower "
                    "learning_rate may help",
                    step, name, value)};
  }
}

class CourseRun {
 public:
  CourseRun(const Session& session, const Course& course)
      : session_{session},
        course_{course},
        settings_{session.config.of(session.phase)},
        folder_{folder_of(session.config, session.phase)},
        checkpoints_{folder_.checkpoints()},
        order_{course.items + 1,
               {.length = 1, .shuffle = session.config.data.shuffle, .seed = settings_.run.seed}},
        fingerprints_{course.fingerprints} {
    fingerprints_["the order of the rows, which data.shuffle and the seed settle,"] =
        session.config.data.shuffle ? std::to_string(settings_.run.seed) : "unshuffled";
  }

  void run() {
    find_start();
    last_step_ = count_steps();
    if (done_.step == last_step_) {
      session_.notify(fmt::format("All {} steps are already done", last_step_));
    } else {
      const GangOptions gang = gang_options();
      with_restarts(session_.context, gang, {settings_.run.max_restarts, session_.notify},
                    [&](Gang& first) { attempt(first, gang); });
    }
    folder_.replace_model([&](const std::filesystem::path& fresh) {
      export_checkpoint(checkpoints_.path_of(last_step_), fresh);
    });
  }

 private:
  void find_start() {
    checkpoints_.require_own();
    const std::optional<std::uint64_t> step = checkpoints_.newest();
    if (!step && exists(folder_.model())) {
      throw AlreadyExists{folder_.path().string() +
                          " holds a finished model, but no checkpoint to resume from"};
    }
    done_ = step ? checkpoints_.record_of(*step) : RunRecord{.notes = fingerprints_};
    for (const auto& [name, fingerprint] : fingerprints_) {
      if (done_.notes[name] == fingerprint) continue;
      throw InvalidArgument{
          fmt::format("cannot resume: {} changed after {} was saved. To start this step afresh, remove {}",
                      name, checkpoints_.path_of(done_.step).string(), folder_.path().string())};
    }
    updates_ = step ? std::stoull(done_.notes[updates_note]) : 0;
  }

  [[nodiscard]] std::uint64_t count_steps() const {
    const RunConfig& run = settings_.run;
    if (run.epochs)
      return done_.step + steps_for_epochs(*run.epochs, course_.items, run.batch, done_.data.sequences_taken);
    if (done_.step > run.steps) {
      throw InvalidArgument{fmt::format("its steps are {}, but {} is already further", run.steps,
                                        checkpoints_.path_of(done_.step).string())};
    }
    return run.steps;
  }

  [[nodiscard]] GangOptions gang_options() const {
    const RunConfig& run = settings_.run;
    const std::vector<NodeInfo> nodes = session_.context.nodes();
    const BackendChoice backend = choose_backend(run.device, run.workers, nodes);
    if (!backend.notice.empty()) session_.notify(backend.notice);
    if (backend.device == DeviceChoice::Cpu) require_room(course_, run, nodes);
    GangOptions gang{.workers = run.workers, .device = backend.device, .checkpoints = checkpoints_.folder()};
    gang.stop_requested = session_.options.stop_requested;
    if (backend.device == DeviceChoice::Cuda && course_.models.size() > 1) {
      // Rank i of every group shares GPU i. Left free, two ranks of one group might, which NCCL refuses.
      gang.gpus.resize(run.workers);
      std::iota(gang.gpus.begin(), gang.gpus.end(), 0);
      gang.gpu_share = 1 / static_cast<double>(course_.models.size());
    }
    return gang;
  }

  /// A save writes the first model last, so the others may be ahead of it, and are never behind.
  void rewind() const {
    folder_.rewind_to(done_.step);
    for (const ModelPlan& model : course_.models) {
      if (model.checkpoints.empty()) continue;
      const Checkpoints own{model.checkpoints};
      own.discard_after(done_.step);
      if (own.newest().value_or(0) != done_.step) {
        throw InvalidData{"cannot resume: " + own.path_of(done_.step).string() + " is missing or incomplete"};
      }
    }
  }

  void attempt(Gang& first, const GangOptions& options) {
    find_start();
    if (done_.step != 0) session_.notify("Resuming from " + checkpoints_.path_of(done_.step).string());
    rewind();
    std::deque<Gang> others;
    std::vector<ModelGroup> groups;
    groups.reserve(course_.models.size());
    for (const ModelPlan& model : course_.models) {
      groups.emplace_back(groups.empty() ? first : others.emplace_back(session_.context, options), model);
    }
    session_.notify(fmt::format("Training on {} rows: {} group{} of {} worker{}, {}, ZeRO stage {}",
                                course_.items, groups.size(), groups.size() == 1 ? "" : "s", options.workers,
                                options.workers == 1 ? "" : "s", first.device_name(),
                                settings_.run.zero_stage));
    if (session_.options.on_start) session_.options.on_start(session_.phase, last_step_);
    take_steps(*course_.start(groups), groups);
  }

  void take_steps(Learner& learner, std::span<const ModelGroup> groups) {
    OutputFile metrics_file{folder_.metrics(), OutputFile::Mode::Append};
    ScalarLog scalars{folder_.tensorboard(), done_.step + 1};
    std::uint64_t saved_step = done_.step;
    while (done_.step < last_step_) {
      Metrics metrics = take_step(learner);
      const bool last = done_.step == last_step_;
      if (last && !session_.held_out.empty()) metrics.merge(learner.validate());
      require_finite(metrics, done_.step);
      if (done_.step == saved_step + 1) discard_spares(saved_step);
      metrics_file.write(metrics_line(metrics));
      scalars.write(done_.step, metrics);
      report(metrics);
      const bool stopping = !last && session_.options.stop_requested && session_.options.stop_requested();
      if (last || stopping || done_.step % settings_.run.checkpoint_every.value_or(last_step_) == 0) {
        metrics_file.sync();  // A resumed run must find every line up to its checkpoint.
        save(groups);
        saved_step = done_.step;
      }
      if (last) discard_spares(saved_step);
      if (stopping)
        throw Cancelled{"stopped on request, and saved as " + checkpoints_.path_of(done_.step).string()};
    }
  }

  Metrics take_step(Learner& learner) {
    const auto start = std::chrono::steady_clock::now();
    CourseStep step{.number = done_.step + 1,
                    .position = done_.data.sequences_taken,
                    .items = std::vector<std::size_t>(settings_.run.batch),
                    .updates_before = updates_,
                    .learning_rate = learning_rate_at(settings_.optimizer, done_.step + 1, last_step_)};
    for (std::size_t& item : step.items) item = order_.at(done_.data.sequences_taken++);
    Metrics metrics = learner.learn(step);
    done_.step = step.number;
    done_.learning_rate = step.learning_rate;
    updates_ += course_.updates_per_step;

    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    metrics["step"] = static_cast<double>(step.number);
    metrics["learning_rate"] = step.learning_rate;
    metrics["step_s"] = taken.count();
    metrics["tokens_per_s"] = metrics.at("tokens") / taken.count();
    return metrics;
  }

  void report(const Metrics& metrics) const {
    if (session_.options.on_step) session_.options.on_step(session_.phase, metrics);
    if (done_.step * 10 / last_step_ == (done_.step - 1) * 10 / last_step_) return;
    std::vector<std::string> figures;
    for (const std::string& name : course_.headline) {
      if (metrics.contains(name)) figures.push_back(fmt::format("{} {:.4g}", name, metrics.at(name)));
    }
    session_.notify(fmt::format("At {}/{}: {}", done_.step, last_step_, fmt::join(figures, ", ")));
  }

  void save(std::span<const ModelGroup> groups) {
    done_.notes[updates_note] = std::to_string(updates_);
    done_.data.shuffle = session_.config.data.shuffle;
    done_.data.seed = settings_.run.seed;
    for (std::size_t index = groups.size(); index-- > 0;) {
      if (!course_.models[index].checkpoints.empty()) groups[index].save(done_);
    }
  }

  void discard_spares(std::uint64_t saved_step) const {
    if (settings_.run.keep_checkpoints != 1) return;
    for (const ModelPlan& model : course_.models) {
      if (!model.checkpoints.empty()) discard_before(Checkpoints{model.checkpoints}, saved_step);
    }
  }

  const Session& session_;
  const Course& course_;
  const PhaseConfig& settings_;
  RunFolder folder_;
  Checkpoints checkpoints_;
  datasets::SequenceOrder order_;
  std::map<std::string, std::string> fingerprints_;
  std::uint64_t last_step_ = 0;
  RunRecord done_;  ///< Up to the latest step.
  std::uint64_t updates_ = 0;
};

}  // namespace

void run_course(const Session& session, const Course& course) { CourseRun{session, course}.run(); }

}  // namespace troupe::train::rlhf
