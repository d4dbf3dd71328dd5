// An earlier build of the program in upgrade_test.cpp. It leaves a detached Store on the cluster, or calls
// the one that is there.

#include <troupe/troupe.hpp>

#include <iostream>

namespace {

struct Session {
  std::string user;
};

struct Move {
  int from = 0;
  int to = 0;
  MSGPACK_DEFINE(from, to)
};

struct Store {
  [[nodiscard]] int version() const { return 1; }
  std::size_t put(const Session& session) {
    sessions[session.user] = session;
    return ++puts;
  }
  [[nodiscard]] Session find(const std::string& user) const { return sessions.at(user); }
  [[nodiscard]] int move(Move move) const { return move.to - move.from; }
  void block(troupe::Context& context, std::chrono::milliseconds time) const { context.sleep(time); }

  troupe::DurableMap<std::string, Session> sessions;
  std::size_t puts = 0;
};

}  // namespace

int main(int argc, char** argv) try {
  troupe::Registry code;
  code.add_actor<Store>("Store")
      .keep<&Store::sessions>()
      .keep<&Store::puts>()
      .add<&Store::version>("version")
      .add<&Store::put>("put")
      .add<&Store::find>("find")
      .add<&Store::move>("move")
      .add<&Store::block>("block");
  troupe::serve_if_worker(code, argc, argv);
  const troupe::Runtime runtime = troupe::start(code, {.warn_after = std::chrono::seconds{2}});
  const auto store = runtime.get_or_spawn<Store>({.name = "store", .detached = true, .durable = true});
  store.call<&Store::put>(Session{"older"}).get();
  return store.call<&Store::find>("older").get().user == "older" ? 0 : 1;
} catch (const troupe::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
