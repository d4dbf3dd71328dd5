#include "simulation/head.hpp"

#include <array>
#include <utility>

#include "simulation/node.hpp"
#include "simulation/world.hpp"

namespace troupe::detail::simulation {

Head::Head(World& world, Node& node, std::vector<std::string>& records)
    : world_{world}, node_{node}, records_{records} {}

void Head::start(Wire& wire) {
  wire_ = &wire;
  wire.ends[0] = {
      .party = this, .on_data = [this](std::string_view bytes) { on_data(bytes); }, .on_closed = [] {}};
  world_.send(wire.ends[0].inward, *this, [this] {
    if (records_.size() > 1) world_.count("journals replayed");
    const std::size_t step_bytes = std::array{0U, 4000U, 1'000'000U}.at(world_.below(3));
    const JournaledHead::Options options{this, world_.head_grace(), step_bytes};
    Journal& journal = *this;
    run([&] { head_.emplace(journal, options, world_.now()); });
  });
}

void Head::die() {
  if (!std::exchange(alive, false)) return;
  world_.note("the head's process ends");
  wire_->close(0);
  node_.on_head_died();
}

/// One frame at a time, so that the ledger is checked after each.
void Head::on_data(std::string_view bytes) {
  std::string_view rest = received_.append(bytes);
  for (std::string_view before = rest; const std::optional<Frame> frame = take_frame(rest); before = rest) {
    if (!alive) return;
    world_.note(*frame);
    run([&] { head_->on_data(before.substr(0, size_of(*frame)), world_.now()); });
  }
  received_.erase(0, received_.size() - rest.size());
}

void Head::run(const std::function<void()>& work) {
  try {
    work();
  } catch (const Killed&) {
    die();
    return;
  }
  world_.check_resources(head_->ledger());
  for (std::string bytes = head_->take_output(); !bytes.empty(); bytes = head_->take_output()) {
    const bool dies = world_.kills_head_now();
    wire_->write(0, dies ? bytes.substr(0, world_.below(bytes.size())) : bytes);
    if (!dies) continue;
    die();
    return;
  }
  if (head_->next_alarm() >= alarm_) return;
  world_.at(alarm_ = head_->next_alarm(), *this, [this, time = head_->next_alarm()] {
    if (time != alarm_) return;
    alarm_ = never;
    run([this] { head_->on_time(world_.now()); });
  });
}

void Head::maybe_die() {
  if (world_.kills_head_now()) throw Killed{};
}

void Head::append(std::string_view record) {
  maybe_die();
  records_.emplace_back(record);
  maybe_die();
}

void Head::start_over(std::string_view first_record) {
  maybe_die();
  records_.assign(1, std::string{first_record});
  world_.count("snapshots taken");
  maybe_die();
}

void Head::save(const ArchivedActor& actor) {
  maybe_fill_disk();
  world_.disk[actor.spec.name] = actor;
}

void Head::erase(const std::string& /*name_space*/, const std::string& name) {
  maybe_fill_disk();
  world_.disk.erase(name);
}

std::vector<ArchivedActor> Head::load() {
  std::vector<ArchivedActor> actors;
  for (const auto& [name, actor] : world_.disk) actors.emplace_back(actor).spec.demand.wait_for_nodes = true;
  return actors;
}

void Head::maybe_fill_disk() {
  maybe_die();
  if (!world_.has_faults_now() || !world_.one_in(4)) return;
  world_.count("faults: the head's disk is full");
  throw DiskFull{"the simulated disk is full"};
}

}  // namespace troupe::detail::simulation
