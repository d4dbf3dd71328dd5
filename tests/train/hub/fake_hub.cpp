#include "fake_hub.hpp"

#include <troupe/runtime/error.hpp>

#include <arpa/inet.h>
#include <fmt/format.h>
#include <openssl/evp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <sstream>
#include <utility>

namespace troupe::testing {
namespace {

std::string hex_digest(const EVP_MD* kind, const std::string& bytes) {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  EVP_Digest(bytes.data(), bytes.size(), digest.data(), &size, kind, nullptr);
  return fmt::format("{:02x}", fmt::join(digest.begin(), digest.begin() + size, ""));
}

void send_all(int connection, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t sent = send(connection, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent <= 0) return;
    bytes.remove_prefix(static_cast<std::size_t>(sent));
  }
}

/// Its method is empty if the client left early.
HubRequest read_request(int connection) {
  std::string text;
  std::array<char, 4096> piece{};
  while (!text.ends_with("\r\n\r\n")) {
    const ssize_t count = recv(connection, piece.data(), piece.size(), 0);
    if (count <= 0) return {};
    text.append(piece.data(), static_cast<std::size_t>(count));
  }
  const auto header = [&](const std::string& name) {
    const std::size_t at = text.find("\r\n" + name + ": ");
    if (at == std::string::npos) return std::string{};
    const std::size_t first = at + name.size() + 4;
    return text.substr(first, text.find('\r', first) - first);
  };
  HubRequest request{.authorization = header("Authorization"), .range = header("Range")};
  std::istringstream{text} >> request.method >> request.path;
  return request;
}

HubReply content_reply(const std::string& content, const std::string& etag, const std::string& range) {
  HubReply reply{.headers = {{"ETag", '"' + etag + '"'}}, .body = content};
  if (range.empty()) return reply;
  const std::size_t first = std::stoul(range.substr(range.find('=') + 1));
  reply.status = 206;
  reply.headers["Content-Range"] = fmt::format("bytes {}-{}/{}", first, content.size() - 1, content.size());
  reply.body = content.substr(first);
  return reply;
}

}  // namespace

FakeHub::FakeHub() {
  start(hub_);
  start(storage_);
}

FakeHub::~FakeHub() {
  for (Server* server : {&hub_, &storage_}) {
    shutdown(server->socket, SHUT_RDWR);
    server->acceptor.join();
    close(server->socket);
  }
  release();
  for (auto& [connection, thread] : connections_) {
    shutdown(connection, SHUT_RDWR);
    thread.join();
    close(connection);
  }
}

void FakeHub::start(Server& server) {
  server.socket = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (server.socket < 0) throw_errno("cannot make a socket");
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (bind(server.socket, generic, size) != 0 || listen(server.socket, 16) != 0 ||
      getsockname(server.socket, generic, &size) != 0) {
    throw_errno("cannot listen on loopback");
  }
  server.url = fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port));
  server.acceptor = std::thread{[this, &server] {
    while (true) {
      const int connection = accept4(server.socket, nullptr, nullptr, SOCK_CLOEXEC);
      if (connection < 0 && (errno == EINTR || errno == ECONNABORTED)) continue;
      if (connection < 0) return;
      const std::lock_guard lock{mutex_};
      connections_.emplace_back(connection,
                                std::thread{&FakeHub::serve, this, connection, &server == &storage_});
    }
  }};
}

void FakeHub::serve(int connection, bool storage) {
  HubRequest request = read_request(connection);
  if (request.method.empty()) return;
  request.to_storage = storage;
  std::unique_lock lock{mutex_};
  requests_.push_back(request);
  HubReply reply = answer(request);
  if (fault_) fault_(request, reply);
  lock.unlock();

  reply.headers.emplace("Content-Length", std::to_string(reply.body.size()));
  std::string head = fmt::format("HTTP/1.1 {} Status\r\nConnection: close\r\n", reply.status);
  for (const auto& [name, value] : reply.headers) {
    if (!value.empty()) head += fmt::format("{}: {}\r\n", name, value);
  }
  send_all(connection, head + "\r\n");
  const auto body = std::string_view{reply.body}.substr(0, request.method == "HEAD" ? 0 : reply.cut_after);
  send_all(connection, body.substr(0, reply.hold_after));
  if (reply.hold_after < body.size()) {
    lock.lock();
    changed_.wait(lock, [&] { return released_; });
    lock.unlock();
    send_all(connection, body.substr(reply.hold_after));
  }
  shutdown(connection, SHUT_WR);
}

HubReply FakeHub::list(const std::string& revision) const {
  if (!revisions_.contains(revision))
    return {.status = 404, .headers = {{"X-Error-Code", "RevisionNotFound"}}};
  const std::string& commit = revisions_.at(revision);
  std::vector<std::string> files;
  files.reserve(commits_.at(commit).size());
  for (const auto& [name, content] : commits_.at(commit))
    files.push_back(fmt::format(R"({{"rfilename": "{}", "size": {}}})", name, content.size()));
  return {.body = fmt::format(R"({{"sha": "{}", "siblings": [{}]}})", commit, fmt::join(files, ", "))};
}

HubReply FakeHub::answer(const HubRequest& request) const {
  const std::string path = request.path.substr(0, request.path.find('?'));
  const std::string last = path.substr(path.rfind('/') + 1);
  if (path == "/api/models/acme/tiny/revision/" + last) return list(last);
  for (const auto& [commit, files] : commits_) {
    if (!files.contains(last)) continue;
    const std::string& content = files.at(last);
    const std::string etag = etag_of(last, content);
    const std::string place = fmt::format("/content/{}/{}", commit, last);
    const bool large = last.ends_with(".safetensors");
    if (path == place) return content_reply(content, large ? std::string(64, 'e') : etag, request.range);
    if (path != fmt::format("/acme/tiny/resolve/{}/{}", commit, last)) continue;
    return {.status = large ? 302 : 307,
            .headers = {{"Location", large ? storage_.url + place : place},
                        {"X-Linked-Etag", '"' + etag + '"'},
                        {"X-Linked-Size", large ? std::to_string(content.size()) : ""}},
            .body = "Redirecting"};
  }
  return {.status = 401, .headers = {{"X-Error-Message", "Invalid username or password."}}};
}

std::string FakeHub::publish(const Files& files, const std::string& revision) {
  const std::lock_guard lock{mutex_};
  std::string commit = hex_digest(EVP_sha1(), std::to_string(commits_.size()));
  commits_[commit] = files;
  revisions_[revision] = revisions_[commit] = commit;
  return commit;
}

void FakeHub::inject(Fault fault) {
  const std::lock_guard lock{mutex_};
  fault_ = std::move(fault);
}

void FakeHub::release() {
  const std::lock_guard lock{mutex_};
  released_ = true;
  changed_.notify_all();
}

std::vector<HubRequest> FakeHub::take_requests() {
  const std::lock_guard lock{mutex_};
  return std::exchange(requests_, {});
}

std::string FakeHub::etag_of(const std::string& file, const std::string& content) {
  if (file.ends_with(".safetensors")) return hex_digest(EVP_sha256(), content);
  return hex_digest(EVP_sha1(), "blob " + std::to_string(content.size()) + '\0' + content);
}

}  // namespace troupe::testing
