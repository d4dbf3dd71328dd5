#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "caller/caller.hpp"
#include "head/placement.hpp"

namespace troupe::detail {

/// The real placement actor and real callers on a simulated clock. A worker is ready at once, and a task does
/// nothing but take its time. There are no faults.
class TimedCluster {
 public:
  /// A transport and a clock for one address.
  class Party : public Transport, public Clock, public Receiver {
   public:
    Party(TimedCluster& cluster, Address self);
    [[nodiscard]] Time now() const override;
    void wake_at(Time time) override;

    mutable std::uint64_t clock_reads = 0;  ///< A measure of work: whatever weighs a wait reads the clock.
    std::uint64_t wakes = 0;

   protected:
    TimedCluster& cluster() { return cluster_; }

   private:
    void transmit(const Frame& frame) override;

    TimedCluster& cluster_;
    Time alarm_ = never;
  };

  class Program final : public Party, public ObjectHome {
   public:
    Program(TimedCluster& cluster, Address self);

    ObjectRef call(Demand demand, Duration length);
    void cancel(const ObjectRef& result);
    /// Releases what has been dropped.
    void run_deferred() { caller_->run_deferred(); }
    ObjectRef reserve(std::vector<Amounts> bundles);
    /// Asks for a lease as the head does for an actor. `actors_placed` counts the grants.
    void place_actor(const Amounts& need);

    int actors_placed = 0;
    Duration cpu_time{};  ///< Of its finished tasks.
    std::vector<std::string> warnings;

   private:
    friend TimedCluster;

    void on_frame(const Frame& frame) override;
    void on_time() override;
    void wake_waiters(Object& /*object*/) override {}
    void on_note() override {}

    Watcher watcher_{*this};
    Code code_{.name = "work"};
    std::unique_ptr<Caller> caller_;
    std::map<CallId, Duration> lengths_;
    RequestId last_actor_{1'000'000'000};
  };

  explicit TimedCluster(const std::vector<Resources>& nodes);
  ~TimedCluster();

  void add_node(const Resources& capacity);
  Program& add_program();

  void run_for(Duration span);
  /// Returns the seconds that have passed, which are `limit` if `done` never held.
  double run_until(const std::function<bool()>& done, Duration limit = std::chrono::hours{1});
  /// How many requests wait at the placement actor.
  std::size_t pending();
  [[nodiscard]] std::uint64_t placement_work() const { return head_.clock_reads; }

 private:
  struct Head final : Party {
    using Party::Party;
    void on_frame(const Frame& frame) override { placement.on_frame(frame); }
    void on_time() override { placement.on_time(); }
    PlacementActor placement{*this, *this};
  };

  template <class Message>
  void post(Address from, Address to, const Message& message) {
    post({from, to, kind_of<Message>, wire::encode(message)});
  }
  void post(const Frame& frame);
  void deliver(const Frame& frame);
  void start_task(Program& program, Address worker, const RunCall& call);

  Time now_{std::chrono::hours{1}};
  std::multimap<Time, std::function<void()>> events_;
  Head head_{*this, placement_address};
  std::map<Address, std::shared_ptr<Program>> programs_;
  std::map<Address, bool> busy_;
  std::uint32_t nodes_ = 0;
  std::optional<std::size_t> pending_;
};

}  // namespace troupe::detail
