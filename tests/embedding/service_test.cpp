#include <atomic>
#include <future>

#include "embedding/programs.hpp"

namespace troupe::testing::service {
namespace {

std::string answer_to(const std::string& address, const std::string& target) {
  const detail::Fd socket = detail::connect_to(address);
  detail::write_all(socket, "GET " + target + " HTTP/1.1\r\nHost: test\r\n\r\n", "cannot ask");
  const std::string head = read_through(socket, "\r\n\r\n");
  return head.substr(0, head.find('\r')) + " " + read_through(socket, "\n");
}

TEST_CASE("the example service answers every request rightly while its actors are killed") {
  Dialogue service{{built("../examples/service"), "0"}};
  const std::string announcement = service.line();
  REQUIRE_THAT(announcement, Catch::StartsWith("Listening on "));
  const std::string address = announcement.substr(13, announcement.size() - 14);
  CHECK_THAT(answer_to(address, "/score"), Contains("400") && Contains("text="));
  CHECK_THAT(answer_to(address, "/other"), Contains("404"));

  // Every pair of letters in "aa…a" has the same weight, 99.
  std::atomic<int> answered = 0;
  std::atomic<bool> enough = false;
  const auto ask = [&](int pairs) {
    int wrong = 0;
    for (; !enough; ++answered) {
      const std::string answer =
          answer_to(address, "/score?text=" + std::string(static_cast<std::size_t>(pairs) + 1, 'a'));
      wrong += answer == "HTTP/1.1 200 OK " + std::to_string(99 * pairs) + "\n" ? 0 : 1;
    }
    return wrong;
  };
  std::vector<std::future<int>> clients(6);
  for (std::size_t i = 0; i < clients.size(); ++i)
    clients[i] = std::async(std::launch::async, ask, static_cast<int>(i) + 1);
  int killed = 0;
  for (int round = 0; round < 4; ++round) {
    const int before = answered;
    CHECK(eventually([&] { return answered > before + 50; }));
    const std::vector<int> below = descendants_of(service.pid());  // Its node is first.
    if (below.size() > 1 && kill(below[1], SIGKILL) == 0) ++killed;
  }
  const int before = answered;
  CHECK(eventually([&] { return answered > before + 50; }));
  enough = true;
  for (auto& client : clients) CHECK(client.get() == 0);
  CHECK(killed > 0);
  kill(service.pid(), SIGTERM);
  CHECK(service.finish() == "exited with status 0");
}

}  // namespace
}  // namespace troupe::testing::service
