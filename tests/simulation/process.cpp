#include "simulation/process.hpp"

#include <utility>

#include "fibers/coroutine.hpp"
#include "listings.hpp"
#include "simulation/node.hpp"
#include "simulation/work.hpp"
#include "simulation/world.hpp"

namespace troupe::detail::simulation {
namespace {

Process* current_process = nullptr;

/// The real Core, which also checks each future that settles.
class CheckedCore final : public Core {
 public:
  // The process outlives its core, so the pointer to it owns nothing.
  CheckedCore(Process& process, Welcome welcome)
      : Core{simulated_code().table(), std::move(welcome), {std::shared_ptr<void>{}, &process}},
        world_{process.world} {}

  void wake_waiters(Object& object) override {
    Core::wake_waiters(object);
    if (!object.settled || !caller.objects.owns(object.id)) return;
    const auto [earlier, is_first] = was_block_.try_emplace(object.id);
    // If a process dies while it passes a future on, the owner may free it. Should the id come back, it gets
    // a new record that says so. Nobody has the old one any more, and so nobody sees two outcomes.
    const bool tells_of_freed = !world_.is_calm() && !caller.objects.find(object.id) && object.failure &&
                                object.failure->code == ErrorCode::ObjectLost;
    if (!is_first && tells_of_freed) return;
    world_.require(is_first || earlier->second, "OBJECT-1",
                   "future " + to_string(object.id) + " settled twice");
    earlier->second = !object.failure && object.value.block;
  }

 private:
  World& world_;
  std::map<ObjectId, bool> was_block_;  ///< For each of its own objects that has settled.
};

}  // namespace

class Process::Thread final : public Coroutine {
 public:
  Thread(Process& process, std::function<void()> body)
      : Coroutine{&process}, process_{process}, body_{std::move(body)} {}

  [[nodiscard]] bool has_ended() const { return !body_; }
  [[nodiscard]] bool can_go_on() const { return done == nullptr || process_.now() >= deadline || (*done)(); }

  const std::function<bool()>* done = nullptr;  ///< These two: while it is blocked.
  Time deadline = never;

 private:
  void run() noexcept override {
    try {
      body_();
    } catch (const std::exception& error) {
      process_.world.require(process_.disconnection().has_value(), "a thread failed", error.what());
    }
    body_ = nullptr;
  }

  Process& process_;
  std::function<void()> body_;
};

Process::Process(World& world, Node& node, Address self) : Transport{self}, world{world}, node{node} {
  node.processes[self] = this;
}

Process::~Process() = default;

Process& Process::current() { return *current_process; }

void Process::connect() {
  if (!node.alive) {
    die();
    return;
  }
  wire_ = &world.new_wire();
  wire_->ends[0] = {.party = this,
                    .on_data = [this](std::string_view bytes) { on_data(bytes); },
                    .on_closed = [this] { on_node_lost(); }};
  node.accept(*wire_);
  append_frame(to_node_, {.kind = kind_of<Hello>, .body = wire::encode(Hello{.self = self()})});
  flush_socket();
}

void Process::cut_off() {
  if (!std::exchange(alive, false)) return;
  world.note(label_of(self()) + " ends");
  node.processes.erase(self());
  if (wire_ != nullptr) wire_->close(0);
  on_end();
}

void Process::die() {
  cut_off();
  if (!core) return;
  core->disconnect("its process has died");
  run_threads();
  world.require(threads_.empty(), "a hang",
                "a thread of " + label_of(self()) + " outlasts its disconnection");
}

void Process::on_node_lost() {
  if (core) core->disconnect("its node was lost");
  run_threads();
  die();
}

bool Process::is_busy() const {
  return is_waiting() || core->caller.objects.lends() || core->caller.actors.keeps_arguments();
}

Time Process::now() const { return world.now(); }

void Process::wake_at(Time time) {
  if (time >= alarm_) return;
  world.at(alarm_ = time, *this, [this, time] {
    if (time != alarm_) return;
    alarm_ = never;
    logic().on_time();
    after_event();
  });
}

void Process::start_thread(std::function<void()> body) { threads_.emplace_back(*this, std::move(body)); }

bool Process::block(const std::function<bool()>& done, Time deadline) {
  if (done() || now() >= deadline) return done();
  Thread& thread = *running_;
  if (deadline != never) world.at(deadline, *this, [this] { after_event(); });
  thread.done = &done;
  thread.deadline = deadline;
  thread.yield();
  thread.done = nullptr;
  return done();
}

bool Process::wait(const std::function<bool()>& done, Time deadline) {
  if (done()) return true;
  flush();
  return block(done, deadline);
}

void Process::compute(Duration span) {
  block([this] { return disconnection().has_value(); }, now() + span);
  check_connected();
}

void Process::run_threads() {
  for (bool any = core != nullptr; std::exchange(any, false);) {
    settle();
    for (auto thread = threads_.begin(); thread != threads_.end() && !(alive && is_paused(now()));) {
      if (thread->can_go_on()) {
        any = true;
        current_process = this;
        running_ = &*thread;
        thread->resume();
        running_ = nullptr;
      }
      thread = thread->has_ended() ? threads_.erase(thread) : std::next(thread);
    }
  }
}

void Process::after_event() {
  run_threads();
  if (!alive || (is_worker() && world.crashes_now())) die();
}

void Process::settle() {
  logic().run_deferred();
  while (!to_self_.empty()) {
    handle_all(std::exchange(to_self_, {}));
    logic().run_deferred();
  }
}

void Process::flush() {
  settle();
  flush_socket();
}

void Process::flush_socket() {
  if (alive && !to_node_.empty()) wire_->write(0, std::exchange(to_node_, {}));
}

bool Process::holds_back_from(Address process) const {
  return !node.processes.contains(process) && !to_node_.empty();
}

/// As in Links: a neighbour's ring has a message at once, and the socket's wait a moment to be batched.
void Process::transmit(const Frame& frame) {
  if (!alive) return;
  if (frame.to == self()) {
    append_frame(to_self_, frame);
  } else if (const auto found = node.processes.find(frame.to); found != node.processes.end()) {
    Process& neighbour = *found->second;
    append_frame(neighbour.rings_[self()], frame);
    Lane any_order;
    world.send(any_order, neighbour, [&neighbour] {
      neighbour.read_rings();
      neighbour.after_event();
    });
  } else {
    if (to_node_.empty()) world.at(now() + world.up_to(50us), *this, [this] { flush_socket(); });
    append_frame(to_node_, frame);
  }
}

void Process::read_rings() {
  for (const auto& [sender, frames] : std::exchange(rings_, {})) handle_all(frames);
}

void Process::on_data(std::string_view bytes) {
  read_rings();  // So a worker's last words precede the news of its death.
  handle_all(std::string{bytes});
  after_event();
}

void Process::handle_all(const std::string& frames) {
  std::string_view rest = frames;
  while (const std::optional<Frame> frame = take_frame(rest)) {
    world.note(*frame);
    if (core) {
      logic().on_frame(*frame);
    } else if (frame->kind == kind_of<Welcome>) {
      auto welcome = wire::decode<Welcome>(frame->body);
      if (!is_worker()) welcome.settings = job_settings;
      core = std::make_shared<CheckedCore>(*this, std::move(welcome));
      on_welcome();
    }
  }
}

}  // namespace troupe::detail::simulation
