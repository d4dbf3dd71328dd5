#include <troupe/train/gang.hpp>

#include "backend.hpp"
#include "gang/marker_file.hpp"
#include "gang/rank_state.hpp"
#include "registration.hpp"

namespace troupe::train {
namespace detail {

struct GangActor::Connection {
  std::unique_ptr<RankBackend> backend;
  std::unique_ptr<compute::Collective> collective;
  std::shared_ptr<RankState> state;
};

GangActor::GangActor(Context& context) : context_{context}, connection_{std::make_unique<Connection>()} {}
GangActor::~GangActor() = default;

NodeId GangActor::node() { return context_.node(); }

bool GangActor::sees(const std::string& file) { return MarkerFile::is_visible(context_, file); }

std::pair<std::string, std::string> GangActor::open(const Opening& opening) {
  connection_->backend = open_rank_backend({.device = static_cast<DeviceChoice>(opening.device),
                                            .rank = {opening.rank},
                                            .world = {opening.world},
                                            .ranks_on_machine = opening.ranks_on_machine,
                                            .timeout = std::chrono::milliseconds{opening.timeout_ms},
                                            .several_nodes = opening.several_nodes});
  return {connection_->backend->device().name(), connection_->backend->introduction()};
}

void GangActor::connect(const std::vector<std::string>& introductions, const Assignment& assignment) {
  connection_->collective = connection_->backend->connect(introductions);
  connection_->state =
      std::make_shared<RankState>(connection_->backend->device(), *connection_->collective, assignment);
  connection_->state->backend = connection_->backend.get();
}

void GangActor::ask_to_stop() { connection_->state->asked_to_stop = true; }

void GangActor::run_as_member(Yield<Metrics>& reports, const std::function<void(Member&)>& body) {
  RankState& state = *connection_->state;
  try {
    Member member{context_, connection_->backend->device(), *connection_->collective, reports,
                  connection_->state};
    body(member);
  } catch (const Timeout& error) {
    throw TaskFailed{error.what()};  // To the driver, Timeout means that a rank is still running.
  }
  // After a failure the readers stay: closing one may wait for other ranks, and the driver ends them all.
  state.note_positions();
  state.readers.clear();
}

}  // namespace detail

void add_gang_actor(Registry& code) {
  using detail::GangActor;
  code.add_actor<GangActor>(detail::gang_actor_name)
      .add<&GangActor::node>("node")
      .add<&GangActor::sees>("troupe.sees")
      .add<&GangActor::open>("open")
      .add<&GangActor::connect>("connect")
      .add<&GangActor::ask_to_stop>("troupe.ask_to_stop");
}

}  // namespace troupe::train
