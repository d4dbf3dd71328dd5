#pragma once

#include <troupe/runtime/options.hpp>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "caller/caller.hpp"
#include "fibers/fibers.hpp"
#include "simulation/scheduler.hpp"
#include "simulation/work.hpp"

namespace troupe::detail::simulation {

class Node;
class World;

/// A driver or a worker: the real calling side, with simulated links. What it does is written as blocking
/// scripts, each on a fiber.
class Process : public Party, public Transport, public Clock, public ObjectHome {
 public:
  Process(World& world, Node& node, Address self, JobId job);

  void connect();
  /// What it has not yet written to its socket is lost.
  void die();

  [[nodiscard]] virtual bool is_worker() const { return false; }
  /// The actors that it holds, by their plans' salts.
  [[nodiscard]] virtual std::vector<std::uint64_t> actors() const { return {}; }
  [[nodiscard]] bool is_waiting() const {
    return !welcomed_ || fibers_.unfinished() > 0 || !caller.calls.empty();
  }
  /// Whether it still has work to do, or holds something for another process.
  [[nodiscard]] virtual bool is_busy() const;

  [[nodiscard]] Time now() const override;
  void wake_at(Time time) override;

  Node& node;

 protected:
  virtual void on_welcome() = 0;
  virtual void on_message(const Frame& /*frame*/) {}
  virtual void on_death(const ProcessGone& /*gone*/) {}
  /// Lets go of any futures, which would keep the process that they belong to.
  virtual void on_end() {}
  /// Runs after each event, once the scripts have gone as far as they can.
  virtual void on_quiet() {}
  [[nodiscard]] virtual ObjectId running_call() const { return {}; }
  /// Waits as `get()` does.
  virtual void await_result(const std::function<bool()>& done) { await(done); }

  [[nodiscard]] bool has_lost_node() const { return disconnected_; }
  void run(std::function<void()> script);
  void flush();
  /// Flushes, and ends the process once this event is over.
  void exit();

  // The rest is for scripts. Waits throw Disconnected once the node is lost.

  void await(const std::function<bool()>& done);
  void sleep(Duration span);
  template <class Question, Takes<Question> To>
  typename Question::Answer ask(To to, Question question) {
    question.ticket = next_id(last_ticket_);
    send(to, question);
    return wire::decode<typename Question::Answer>(await_reply(question.ticket, to.node));
  }

  std::uint64_t total_of(const ObjectRef& object);
  Payload store(std::uint64_t number, std::vector<ObjectRef> references, bool large, Address owner);
  static Input first_argument(const Plan& plan, std::vector<ObjectRef> references = {});
  ObjectRef call_task(const Code& code, const CallOptions& options, std::vector<Input> inputs);
  ObjectRef call_method(const ObjectRef& actor, const MethodOptions& options, std::vector<Input> inputs);
  /// With a name that is taken, returns that actor.
  ObjectRef spawn(const ActorOptions& options, std::vector<Input> inputs);

  World& world;
  JobId job;
  Watcher watcher{*this};
  Caller caller;
  bool changed = false;  ///< A script may be able to go on.

 private:
  struct Asked {
    NodeId node{};
    std::optional<Reply> reply;
  };
  /// Unwinds the scripts of a process that has died.
  struct Died {};

  void transmit(const Frame& frame) override;
  void wake_waiters(Object& object) override;
  void on_note() override {}
  void on_data(std::string_view bytes);
  void on_node_lost();
  void read_rings();
  void handle_all(const std::string& frames);
  void handle(const Frame& frame);
  void settle();
  std::string await_reply(Ticket ticket, NodeId node);
  std::optional<std::uint64_t> read_block(const Block& block);

  Fibers fibers_;
  Wire* wire_ = nullptr;
  std::string to_node_;
  std::string to_self_;
  std::map<Address, std::string> rings_;
  Time alarm_ = never;
  std::map<Ticket, Asked> asked_;
  Ticket last_ticket_{};
  std::uint64_t last_block_ = 0;
  std::map<ObjectId, bool> was_block_;  ///< For each of its own objects that has settled.
  bool welcomed_ = false;
  bool disconnected_ = false;
  bool exiting_ = false;
};

}  // namespace troupe::detail::simulation
