#pragma once

// A small Hugging Face Hub on loopback. It writes HTTP by hand, so that a test can break any part of it.

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace troupe::testing {

struct HubRequest {
  std::string method;
  std::string path;
  std::string authorization;
  std::string range;
  bool to_storage = false;  ///< It went to the server that holds large files, and not to the hub.

  [[nodiscard]] bool is_listing() const { return path.starts_with("/api/models/"); }
  [[nodiscard]] bool asks_about(const std::string& file) const {
    return method == "HEAD" && path.ends_with("/" + file);
  }
  /// Whether it is the request, after any redirect, that brings the file's bytes.
  [[nodiscard]] bool downloads(const std::string& file) const {
    return method == "GET" && path.starts_with("/content/") && path.ends_with("/" + file);
  }
};

struct HubReply {
  int status = 200;
  std::map<std::string, std::string> headers;
  std::string body;
  std::size_t cut_after = SIZE_MAX;   ///< The connection is closed after so many bytes of the body.
  std::size_t hold_after = SIZE_MAX;  ///< The rest of the body waits for `FakeHub::release`.
};

/// Serves the model acme/tiny as the real hub does: every file is a redirect away, and a safetensors file is
/// on a second server, whose ETag is not its checksum.
class FakeHub {
 public:
  using Files = std::map<std::string, std::string>;
  /// May change a reply before it is sent. Calls come one at a time, on the hub's threads.
  using Fault = std::function<void(const HubRequest&, HubReply&)>;

  FakeHub();
  FakeHub(const FakeHub&) = delete;
  FakeHub& operator=(const FakeHub&) = delete;
  ~FakeHub();

  [[nodiscard]] const std::string& url() const { return hub_.url; }

  /// Makes a commit, points `revision` at it, and returns its hash. The revision is written as in a URL.
  std::string publish(const Files& files, const std::string& revision = "main");
  void inject(Fault fault);
  void release();

  /// Those that have come since the last call.
  std::vector<HubRequest> take_requests();

  [[nodiscard]] static std::string etag_of(const std::string& file, const std::string& content);

 private:
  struct Server {
    int socket = -1;
    std::string url;
    std::thread acceptor;
  };

  void start(Server& server);
  void serve(int connection, bool storage);
  [[nodiscard]] HubReply answer(const HubRequest& request) const;
  [[nodiscard]] HubReply list(const std::string& revision) const;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool released_ = false;
  std::map<std::string, Files> commits_;
  std::map<std::string, std::string> revisions_;
  Fault fault_;
  std::vector<HubRequest> requests_;
  std::vector<std::pair<int, std::thread>> connections_;
  Server hub_;
  Server storage_;
};

}  // namespace troupe::testing
