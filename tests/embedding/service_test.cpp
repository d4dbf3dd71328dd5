#include <atomic>
#include <future>

#include "embedding/programs.hpp"
#include "support/freeze.hpp"
#include "system/socket.hpp"

namespace troupe::testing::service {
namespace {

void send_request(const detail::Fd& socket, const std::string& target, const std::string& method = "GET") {
  detail::write_all(socket, method + " " + target + " HTTP/1.1\r\nHost: test\r\n\r\n", "cannot ask");
}

/// The status line and the body.
std::string read_answer(const detail::Fd& socket) {
  const std::string head = read_through(socket, "\r\n\r\n");
  return head.substr(0, head.find('\r')) + " " + read_through(socket, "\n");
}

std::string answer_to(const std::string& address, const std::string& target,
                      const std::string& method = "GET") {
  const detail::Fd socket = detail::connect_to(address);
  send_request(socket, target, method);
  return read_answer(socket);
}

struct Service {
  Service() {
    const std::string announcement = service.line();
    REQUIRE_THAT(announcement, Catch::StartsWith("Listening on "));
    address = announcement.substr(13, announcement.size() - 14);
  }

  Dialogue service{{built("../examples/service"), "0"}};
  std::string address;
};

TEST_CASE_METHOD(Service, "the example service refuses bad requests, and ends when its cluster is lost") {
  CHECK_THAT(answer_to(address, "/score"), Contains("400") && Contains("text="));
  CHECK_THAT(answer_to(address, "/score?text=" + std::string(4096, 'a')), Contains("200 OK"));
  CHECK_THAT(answer_to(address, "/score?text=" + std::string(4097, 'a')), Contains("400"));
  CHECK_THAT(answer_to(address, "/other"), Contains("404"));
  CHECK_THAT(answer_to(address, "/score?text=aa", "POST"), Contains("405"));
  CHECK(answer_to(address, "/score?text=aa", "HEAD") == "HTTP/1.1 405 Method Not Allowed ");
  CHECK(Dialogue{{built("../examples/service"), "80s"}}.finish() == "exited with status 2");

  kill(descendants_of(service.pid()).at(0), SIGKILL);
  CHECK(service.finish() == "exited with status 1");
}

TEST_CASE_METHOD(Service, "the example service keeps no connection once all its threads are taken") {
  std::vector<detail::Fd> clients(64);
  for (detail::Fd& client : clients) client = detail::connect_to(address);
  CHECK(eventually([&] {
    send_request(clients.back(), "/health");
    return read_through(clients.back(), "way\n").find("Connection: close") != std::string::npos;
  }));
  kill(service.pid(), SIGTERM);
}

TEST_CASE_METHOD(Service, "the example service answers the requests under way before it ends") {
  CHECK(answer_to(address, "/score?text=aa") == "HTTP/1.1 200 OK 99\n");
  std::vector<int> models;
  REQUIRE(eventually([&] { return (models = named_below(service.pid(), "troupe-worker")).size() == 2; }));
  for (const int model : models) freeze(model);
  const detail::Fd client = detail::connect_to(address);
  send_request(client, "/score?text=aaa");
  CHECK(eventually([&] { return answer_to(address, "/health") == "HTTP/1.1 200 OK 1 under way\n"; }));
  kill(service.pid(), SIGTERM);
  CHECK(eventually([&] { return answer_to(address, "/health").starts_with("HTTP/1.1 503"); }));
  for (const int model : models) kill(model, SIGCONT);
  CHECK(read_answer(client) == "HTTP/1.1 200 OK 198\n");
  CHECK(service.finish() == "exited with status 0");
}

TEST_CASE_METHOD(Service, "the example service answers every request rightly while its actors are killed") {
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
    const std::vector<int> models = named_below(service.pid(), "troupe-worker");
    if (!models.empty() && kill(models.front(), SIGKILL) == 0) ++killed;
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
