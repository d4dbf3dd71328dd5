#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <string>

#include "core.hpp"
#include "simulation/scheduler.hpp"

namespace troupe::detail::simulation {

class Node;
class World;

inline const JobSettings job_settings{.warn_after = 10s};

/// A driver or a worker. It is the event loop of a real Core, with simulated links, threads and time.
///
/// A thread is a coroutine that runs until it blocks. Messages and alarms are handled between such runs, as
/// the background thread of a real process would handle them.
class Process : public Party, public EventLoop, private Transport {
 public:
  Process(World& world, Node& node, Address self);
  ~Process() override;

  /// The process whose code is running.
  static Process& current();

  void connect();
  /// What it has not yet written to its socket is lost. Its threads unwind, and nothing hears of that.
  void die();

  using Transport::self;
  [[nodiscard]] virtual bool is_worker() const { return false; }
  [[nodiscard]] bool is_waiting() const { return !core || !threads_.empty() || !core->caller.calls.empty(); }
  /// Whether it still has work to do, or holds something for another process.
  [[nodiscard]] virtual bool is_busy() const;

  /// Keeps the calling thread busy, as a computation does. Throws Disconnected if the process dies meanwhile.
  void compute(Duration span);

  [[nodiscard]] Time now() const override;
  void wake_at(Time time) override;

  World& world;
  Node& node;
  std::uint64_t methods_called = 0;

 protected:
  /// `core` is there from now on.
  virtual void on_welcome() = 0;
  /// It has been cut off from everything.
  virtual void on_end() {}

  void start_thread(std::function<void()> body);
  [[nodiscard]] bool is_on_thread() const { return running_ != nullptr; }
  /// Blocks the calling thread, and sends nothing first.
  bool block(const std::function<bool()>& done, Time deadline);
  /// Runs each thread that can go on, until none can.
  void run_threads();
  /// Ends the process at this very point, as far as others can tell.
  void cut_off();

  template <class Request, Takes<Request> To>
  typename Request::Response ask(To to, const Request& request) {
    return detail::ask(*core, to, request);
  }

  bool wait(const std::function<bool()>& done, Time deadline) override;
  void flush() override;

  std::shared_ptr<Core> core;

 private:
  class Thread;

  [[nodiscard]] Transport& transport() override { return *this; }
  void start() override {}
  void close() override {}
  void nudge() override {}
  void poll() override { flush(); }
  void settle() override;
  void send_last_messages() override { flush_socket(); }
  [[nodiscard]] bool holds_back_from(Address process) const override;
  void forget(Address /*process*/) override {}
  void hang_up() override { cut_off(); }
  void lock() override {}
  void unlock() override { settle(); }

  void transmit(const Frame& frame) override;
  void flush_socket();
  void on_data(std::string_view bytes);
  void on_node_lost();
  void read_rings();
  void handle_all(const std::string& frames);
  void after_event();

  std::list<Thread> threads_;
  Thread* running_ = nullptr;
  Wire* wire_ = nullptr;
  std::string to_node_;
  std::string to_self_;
  std::map<Address, std::string> rings_;
  Time alarm_ = never;
};

}  // namespace troupe::detail::simulation
