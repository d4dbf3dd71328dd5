#include "simulation/process.hpp"

#include <cstring>

#include "listings.hpp"
#include "options.hpp"
#include "simulation/node.hpp"
#include "simulation/world.hpp"

namespace troupe::detail::simulation {

Process::Process(World& world, Node& node, Address self, JobId job)
    : Transport{self}, node{node}, world{world}, job{job}, caller{{*this, *this, watcher, job, 10s}, *this} {
  node.processes[self] = this;
}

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
  flush();
}

void Process::die() {
  if (!std::exchange(alive, false)) return;
  world.note(label_of(self()) + " ends");
  node.processes.erase(self());
  if (wire_ != nullptr) wire_->close(0);
  if (is_worker()) node.on_exit({.process = self(), .culprit = running_call(), .report = "it was ended"});
  fibers_.wake_all();
  while (fibers_.run_next()) {
  }
  on_end();
  caller.fail_all({ErrorCode::Disconnected, "its process has died"});
}

void Process::exit() {
  flush();
  exiting_ = true;
}

bool Process::is_busy() const {
  return fibers_.unfinished() > 0 || caller.objects.lends() || !caller.calls.empty() ||
         caller.actors.keeps_arguments();
}

Time Process::now() const { return world.now(); }

void Process::wake_at(Time time) {
  if (time >= alarm_) return;
  world.at(alarm_ = time, *this, [this, time] {
    if (time != alarm_) return;
    alarm_ = never;
    if (!disconnected_) caller.on_time();
    settle();
  });
}

/// As in Links: a neighbour's ring has a message at once, and the socket's wait a moment to be batched.
void Process::transmit(const Frame& frame) {
  if (!alive || disconnected_) return;
  if (frame.to == self()) {
    append_frame(to_self_, frame);
  } else if (const auto found = node.processes.find(frame.to); found != node.processes.end()) {
    Process& neighbour = *found->second;
    append_frame(neighbour.rings_[self()], frame);
    Lane any_order;
    world.send(any_order, neighbour, [&neighbour] {
      neighbour.read_rings();
      neighbour.settle();
    });
  } else {
    if (to_node_.empty()) world.at(now() + world.up_to(50us), *this, [this] { flush(); });
    append_frame(to_node_, frame);
  }
}

void Process::flush() {
  if (!to_node_.empty()) wire_->write(0, std::exchange(to_node_, {}));
}

void Process::read_rings() {
  for (const auto& [sender, frames] : std::exchange(rings_, {})) handle_all(frames);
}

void Process::on_data(std::string_view bytes) {
  read_rings();  // So a worker's last words precede the news of its death.
  handle_all(std::string{bytes});
  settle();
}

void Process::handle_all(const std::string& frames) {
  std::string_view rest = frames;
  while (const std::optional<Frame> frame = take_frame(rest)) handle(*frame);
}

void Process::handle(const Frame& frame) {
  world.note(frame);
  if (frame.kind == kind_of<Welcome>) {
    welcomed_ = true;
    on_welcome();
  }
  if (!welcomed_ || disconnected_ || exiting_ || caller.on_frame(frame)) return;
  if (frame.kind == kind_of<Reply>) {
    auto reply = wire::decode<Reply>(frame.body);
    asked_.at(reply.ticket).reply = std::move(reply);
  }
  if (frame.kind == kind_of<NodeGone>) {
    for (auto& [ticket, asked] : asked_) {
      if (asked.node == wire::decode<NodeGone>(frame.body).node && !asked.reply) {
        asked.reply = {.failure = Failure{ErrorCode::NotFound, "the node is gone"}};
      }
    }
  }
  for (const ProcessGone& gone : watcher.deaths_in(frame)) {
    caller.on_death(gone);
    on_death(gone);
  }
  on_message(frame);
}

void Process::on_node_lost() {
  disconnected_ = true;
  caller.fail_all({ErrorCode::Disconnected, "its node was lost"});
  exiting_ = true;
  settle();
}

void Process::settle() {
  do {
    changed = false;
    handle_all(std::exchange(to_self_, {}));
    caller.tidy();
    fibers_.wake_all();
    while (fibers_.run_next()) {
    }
    caller.tidy();
    if (!exiting_) on_quiet();
  } while (changed || !to_self_.empty() || has_notes() || caller.objects.has_due_listeners());
  if (exiting_ || (is_worker() && world.crashes_now())) die();
}

void Process::wake_waiters(Object& object) {
  changed = true;
  if (!object.settled || !caller.objects.owns(object.id)) return;
  const auto [earlier, is_first] = was_block_.try_emplace(object.id);
  // If a process dies while it passes a future on, the owner may free it. Should the id come back, it gets a
  // new record that says so. Nobody has the old one any more, and so nobody sees two outcomes.
  const bool tells_of_freed = !world.is_calm() && !caller.objects.find(object.id) && object.failure &&
                              object.failure->code == ErrorCode::ObjectLost;
  if (!is_first && tells_of_freed) return;
  world.require(is_first || earlier->second, "OBJECT-1", "future " + to_string(object.id) + " settled twice");
  earlier->second = !object.failure && object.value.block;
}

void Process::run(std::function<void()> script) {
  changed = true;
  fibers_.post([this, script = std::move(script)] {
    try {
      if (alive) script();
    } catch (const Died&) {  // NOLINT(*-empty-catch): that is all it is for.
    } catch (const std::exception& error) {
      world.require(disconnected_, "a script failed", error.what());
    }
    changed = true;
  });
}

void Process::await(const std::function<bool()>& done) {
  while (!done()) {
    if (disconnected_) throw Disconnected{"its node was lost"};
    fibers_.suspend(never, false);
    if (!alive) throw Died{};  // NOLINT(*-exception-baseclass): scripts must not catch it.
  }
  changed = true;
}

void Process::sleep(Duration span) {
  await([this, until = now() + span] { return reached(until); });
}

std::string Process::await_reply(Ticket ticket, NodeId node) {
  const Asked& asked = asked_[ticket] = {.node = node};
  await([&] { return asked.reply.has_value(); });
  if (asked.reply->failure) asked.reply->failure->raise();
  return asked.reply->answer;
}

std::optional<std::uint64_t> Process::read_block(const Block& block) {
  try {
    const BlockPlace place = ask(store_at(node.id()), PinBlock{.block = block});
    sleep(world.up_to(100us));
    const auto number = wire::decode<std::uint64_t>({node.arena.data() + place.offset, block.size});
    note_unpin(block.id);
    return number;
  } catch (const ObjectLost&) {
    return std::nullopt;
  }
}

std::uint64_t Process::total_of(const ObjectRef& object) {
  while (true) {
    caller.objects.want(object);
    await_result([&] { return object->settled; });
    if (object->failure) object->failure->raise();
    const Payload value = object->value;
    std::optional<std::uint64_t> total =
        value.block ? read_block(*value.block) : wire::decode<std::uint64_t>(value.bytes);
    if (total) {
      for (const ObjectRef& inner : value.references) *total += total_of(inner);
      return *total;
    }
    world.count("blocks found lost");
    caller.objects.report_lost(object, value.block->id);
  }
}

Payload Process::store(std::uint64_t number, std::vector<ObjectRef> references, bool large, Address owner) {
  if (!large) return {.bytes = wire::encode(number), .references = std::move(references)};
  const auto store = store_at(node.id());
  const Block block{{self(), ++last_block_}, node.id(), sizeof number};
  const BlockPlace place = ask(store, AllocateBlock{.block = block.id, .size = block.size, .owner = owner});
  std::memcpy(node.arena.data() + place.offset, &number, sizeof number);
  send(store, SealBlock{block.id});
  flush();
  sleep(world.up_to(100us));
  return {.block = block, .references = std::move(references)};
}

Input Process::first_argument(const Plan& plan, std::vector<ObjectRef> references) {
  return {.literal = {.bytes = wire::encode(plan), .references = std::move(references)}};
}

ObjectRef Process::call_task(const Code& code, const CallOptions& options, std::vector<Input> inputs) {
  CallSpec spec = task_spec(code, &options, true);
  spec.inputs = std::move(inputs);
  ObjectRef result = caller.objects.make();
  caller.calls.add(std::move(spec), result, caller.tasks, running_call());
  return result;
}

ObjectRef Process::call_method(const ObjectRef& actor, const MethodOptions& options,
                               std::vector<Input> inputs) {
  CallSpec spec = method_spec(method_code, options);
  spec.inputs = std::move(inputs);
  spec.venue = actor;
  ObjectRef result = caller.objects.make();
  caller.actors.submit(std::move(spec), result, running_call());
  return result;
}

ObjectRef Process::spawn(const ActorOptions& options, std::vector<Input> inputs) {
  DeclareActor declaration{.spec = actor_spec(actor_code, options)};
  declaration.spec.job = job;
  ObjectRef token;
  if (options.name.empty()) {
    token = caller.objects.make();
    declaration.actor = token->id;
    send(head_address, declaration);
  } else {
    const NamedActor named = ask(head_address, declaration);
    token = caller.objects.adopt(named.actor);
    if (!named.created) return token;
  }
  caller.actors.launch(token, std::move(inputs), options.group.ready().object(), options.restarts > 0);
  return token;
}

}  // namespace troupe::detail::simulation
