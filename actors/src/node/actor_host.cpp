#include "node/actor_host.hpp"

#include <sys/socket.h>

#include <atomic>
#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/allowed_unsafe_message_type.hpp>
#include <caf/io/broker.hpp>
#include <caf/io/middleman.hpp>
#include <caf/send.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <set>
#include <unordered_map>
#include <vector>

#include "node/link_stream.hpp"
#include "node/message_router.hpp"
#include "node/threaded_actor.hpp"

namespace troupe::detail {

/// A frame that owns its body.
struct Envelope {
  Address from;
  Address to;
  Kind kind{};
  std::string body;

  static Envelope of(const Frame& frame) {
    return {frame.from, frame.to, frame.kind, std::string{frame.body}};
  }
  [[nodiscard]] Frame frame() const { return {from, to, kind, body}; }
};

struct Alarm {
  Time time;
};

struct Begin {};
struct HasLeft {
  std::string why;
};

struct ResumeReading {
  ConnectionId connection{};
};

struct WriteLinks {};

struct PeerLink {
  NodeId peer{};
  int socket = -1;
  LinkTerms terms;
  std::optional<Dialled> dialled;
};

}  // namespace troupe::detail

// These never leave the process as CAF messages.
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::detail::Envelope)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::detail::Alarm)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::detail::Begin)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::detail::HasLeft)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::detail::ResumeReading)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::detail::WriteLinks)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::detail::PeerLink)

namespace troupe::detail {
namespace {

using SystemActor = caf::typed_actor<caf::reacts_to<Begin>, caf::reacts_to<Envelope>, caf::reacts_to<Alarm>>;

/// Filled before the actors begin, and constant from then on but for `silenced`.
struct Directory {
  NodeId node{};
  std::map<Slot, SystemActor> actors;
  std::map<Slot, std::unique_ptr<ThreadedActor>> with_rings;
  caf::actor router;
  std::atomic<bool> silenced = false;

  void deliver(const Frame& frame) const {
    if (const auto found = actors.find(frame.to.slot); found != actors.end()) {
      caf::anon_send(found->second, Envelope::of(frame));
    } else if (const auto threaded = with_rings.find(frame.to.slot); threaded != with_rings.end()) {
      threaded->second->deliver(frame);
    }
  }
  void send(const Frame& frame) const {
    if (!silenced) caf::anon_send(router, Envelope::of(frame));
  }
};

/// Everything passes through the router's mailbox, so a message that is sent because of another
/// cannot overtake it.
class MailTransport final : public Transport {
 public:
  MailTransport(Address self, const Directory& directory) : Transport{self}, directory_{directory} {}

 private:
  void transmit(const Frame& frame) override { directory_.send(frame); }

  const Directory& directory_;
};

/// A system actor that has lost track of its state must not go on, and its node's death is handled.
template <class Work>
void or_die(Work work) noexcept {
  try {
    work();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "troupe: a node has failed: %s\n", error.what());
    std::_Exit(1);
  }
}

class HostedSystemActor final : public SystemActor::base, private Clock {
 public:
  HostedSystemActor(caf::actor_config& config, Slot slot, const Directory* directory, ActorHost::Factory make)
      : SystemActor::base{config}, transport_{{directory->node, slot}, *directory}, make_{std::move(make)} {}

  behavior_type make_behavior() override {
    return {[this](Begin) { or_die([&] { logic(); }); },
            [this](const Envelope& envelope) { or_die([&] { logic().on_frame(envelope.frame()); }); },
            [this](Alarm alarm) {
              if (alarm.time != alarm_) return;  // An earlier one has replaced it.
              alarm_ = never;
              or_die([&] { logic().on_time(); });
            }};
  }

 private:
  Receiver& logic() {
    if (!logic_) logic_ = make_(transport_, *this);
    return *logic_;
  }

  Time now() const override { return std::chrono::steady_clock::now(); }

  void wake_at(Time time) override {
    if (time >= alarm_) return;
    alarm_ = time;
    delayed_anon_send(this, std::max(time - now(), Duration{}), Alarm{time});
  }

  MailTransport transport_;
  ActorHost::Factory make_;
  std::unique_ptr<Receiver> logic_;
  Time alarm_ = never;
};

class RouterBroker final : public caf::io::broker, private RouterHost {
 public:
  RouterBroker(caf::actor_config& config, const Directory* directory, ActorHost::Options* options)
      : caf::io::broker{config},
        directory_{*directory},
        options_{*options},
        router_{*this, options->node, options->head_endpoint, options->direct} {}

  caf::behavior make_behavior() override {
    return {[this](const caf::io::new_data_msg& data) {
              on_data(id_of(data.handle), {data.buf.data(), data.buf.size()});
            },
            [this](const Envelope& envelope) { or_die([&] { router_.send(envelope.frame()); }); },
            [this](const caf::io::new_connection_msg& accepted) {
              router_.on_accept(begin_reading(accepted.handle));
            },
            [this](const caf::io::connection_closed_msg& closed) {
              if (paused_.erase(id_of(closed.handle)) > 0) read_remaining_input(id_of(closed.handle));
              links_.erase(id_of(closed.handle));
              router_.on_closed(id_of(closed.handle));
            },
            [this](const caf::io::data_transferred_msg& sent) {
              const auto link = links_.find(id_of(sent.handle));
              if (link == links_.end() || sent.remaining > 0) return;
              link->second.on_overflow_written();
              write_link(link->first);
            },
            [this](WriteLinks) {
              for (const ConnectionId id : std::exchange(unwritten_links_, {})) write_link(id);
            },
            [this](ResumeReading again) {
              if (paused_.erase(again.connection) > 0) trigger(handle_of(again.connection));
            },
            [this](const PeerLink& link) {
              if (link.socket >= 0) begin_link(link);
              if (link.dialled) router_.on_dial_ended(link.peer, *link.dialled);
            },
            [this](const HasLeft& left) { options_.on_left(left.why); },
            [this](Begin) { add_doorman(options_.private_listener.release()); }};
  }

 private:
  static constexpr std::size_t read_bytes = std::size_t{64} << 10U;

  static ConnectionId id_of(caf::io::connection_handle handle) { return ConnectionId{handle.id()}; }
  static caf::io::connection_handle handle_of(ConnectionId id) {
    return caf::io::connection_handle::from_int(static_cast<std::int64_t>(id));
  }

  ConnectionId begin_reading(caf::io::connection_handle handle) {
    configure_read(handle, caf::io::receive_policy::at_most(read_bytes));
    return id_of(handle);
  }

  void begin_link(const PeerLink& link) {
    const caf::io::connection_handle handle = add_scribe(link.socket);
    ack_writes(handle, true);
    configure_read(handle, caf::io::receive_policy::at_most(LinkStream::first_read_bytes));
    links_.try_emplace(id_of(handle), link.socket, link.terms.tls);
    router_.on_link(link.peer, id_of(handle), link.terms.resumes);
  }

  void on_data(ConnectionId id, std::string_view bytes) {
    try {
      if (const auto link = links_.find(id); link != links_.end())
        bytes = link->second.read(bytes, read_buffers_);
    } catch (const InvalidData& error) {
      // The fault may be the network's, so the link goes on over a new connection.
      if (!std::exchange(reported_damage_, true))
        std::fprintf(stderr, "troupe: %s; this node will make such a connection again each time\n",
                     error.what());
      hang_up(id);
      router_.on_closed(id);
      return;
    }
    router_.on_data(id, bytes);
  }

  void write_link(ConnectionId id) {
    const auto link = links_.find(id);
    if (link == links_.end()) return;
    const LinkStream::Written written = link->second.write();
    if (!written.overflow.empty()) write_through_caf(id, written.overflow);
    if (written.frame_bytes > 0) router_.on_written(id, written.frame_bytes);
  }

  void write_through_caf(ConnectionId id, std::string_view bytes) {
    caf::io::broker::write(handle_of(id), bytes.size(), bytes.data());
    flush(handle_of(id));
  }

  /// A failed write closes a connection with its input unread. A handle is its socket, which is still open.
  void read_remaining_input(ConnectionId id) {
    std::string chunk(read_bytes, '\0');
    while (true) {
      const ssize_t count = recv(static_cast<int>(id), chunk.data(), chunk.size(), MSG_DONTWAIT);
      if (count <= 0) break;
      router_.on_data(id, {chunk.data(), static_cast<std::size_t>(count)});
    }
    paused_.erase(id);
  }

  void set_reading(ConnectionId connection, bool reading) override {
    if (reading) {
      // CAF ignores a trigger that comes in the same round of its loop as the halt.
      delayed_anon_send(this, std::chrono::milliseconds{1}, ResumeReading{connection});
    } else if (paused_.insert(connection).second) {
      halt(handle_of(connection));
    }
  }

  Time time() const override { return std::chrono::steady_clock::now(); }
  void dial(NodeId peer, const std::string& endpoint) override {
    or_die([&] { options_.dial(peer, endpoint); });
  }
  void write(ConnectionId connection, std::string_view bytes) override {
    const auto link = links_.find(connection);
    if (link == links_.end()) {
      write_through_caf(connection, bytes);
      return;
    }
    or_die([&] { link->second.queue(bytes); });
    // What is queued in one round of CAF's loop leaves together.
    if (unwritten_links_.empty()) anon_send(this, WriteLinks{});
    if (unwritten_links_.empty() || unwritten_links_.back() != connection)
      unwritten_links_.push_back(connection);
  }
  void hang_up(ConnectionId connection) override {
    if (const auto link = links_.extract(connection)) write_through_caf(connection, link.mapped().queued());
    close(handle_of(connection));
  }
  void deliver(const Frame& frame) override { directory_.deliver(frame); }
  /// CAF writes in the next round of its loop.
  void on_left(const std::string& why) override {
    delayed_anon_send(this, std::chrono::milliseconds{2}, HasLeft{why});
  }
  void on_node_gone(NodeId node) override { options_.on_node_gone(node); }

  const Directory& directory_;
  ActorHost::Options& options_;
  MessageRouter router_;
  std::set<ConnectionId> paused_;
  bool reported_damage_ = false;
  std::unordered_map<ConnectionId, LinkStream> links_;
  std::vector<ConnectionId> unwritten_links_;
  LinkStream::ReadBuffers read_buffers_;
};

/// Work sharing lets idle threads sleep, where CAF's default has them poll.
struct HostConfig : caf::actor_system_config {
  HostConfig() {
    load<caf::io::middleman>();
    set("scheduler.policy", caf::atom("sharing"));
    set("scheduler.max-threads", 2);
    set("middleman.workers", 0);
  }
};

}  // namespace

struct ActorHost::System {
  explicit System(Options given) : options{std::move(given)}, directory{.node = options.node} {
    actors.await_actors_before_shutdown(false);
    caf::actor_config broker_config{&actors.middleman().backend()};
    directory.router =
        actors.spawn_class<RouterBroker, caf::no_spawn_options>(broker_config, &directory, &options);
  }

  Options options;
  Directory directory;
  MailTransport outside{node_at(options.node), directory};
  HostConfig config;
  caf::actor_system actors{config};
};

ActorHost::ActorHost(Options options) : system_{std::make_unique<System>(std::move(options))} {}

ActorHost::~ActorHost() {
  for (const auto& [slot, actor] : system_->directory.actors)
    caf::anon_send_exit(actor, caf::exit_reason::kill);
  caf::anon_send_exit(system_->directory.router, caf::exit_reason::kill);
}

void ActorHost::spawn(Slot slot, Factory make, Blocks blocks) {
  caf::actor_system& actors = system_->actors;
  const Directory* directory = &system_->directory;
  system_->directory.actors[slot] =
      blocks == Blocks::OnDisk
          ? actors.spawn<HostedSystemActor, caf::detached>(slot, directory, std::move(make))
          : actors.spawn<HostedSystemActor>(slot, directory, std::move(make));
}

void ActorHost::spawn_with_rings(Slot slot, const std::string& socket_folder, const Factory& make) {
  Directory& directory = system_->directory;
  directory.with_rings[slot] = std::make_unique<ThreadedActor>(
      Address{directory.node, slot}, socket_folder, make, std::bind_front(&Directory::send, &directory));
}

Transport& ActorHost::outside_transport() { return system_->outside; }

void ActorHost::adopt(NodeId peer, Fd socket, LinkTerms terms, std::optional<Dialled> dialled) {
  caf::anon_send(system_->directory.router, PeerLink{peer, socket.release(), std::move(terms), dialled});
}

void ActorHost::silence() { system_->directory.silenced = true; }

void ActorHost::leave(const std::string& why) {
  const Address own = router_at(system_->options.node);
  caf::anon_send(system_->directory.router,
                 Envelope{own, own, kind_of<LeaveCluster>, wire::encode(LeaveCluster{why})});
}

void ActorHost::start() {
  for (const auto& [slot, actor] : system_->directory.actors) caf::anon_send(actor, Begin{});
  caf::anon_send(system_->directory.router, Begin{});
}

}  // namespace troupe::detail
