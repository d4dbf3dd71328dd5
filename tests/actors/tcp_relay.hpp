#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <mutex>
#include <string>
#include <thread>

#include "system/posix.hpp"

namespace troupe::testing {

/// Stands before one of a test's own nodes, as the network does. It records what passes, and may change it.
class TcpRelay {
 public:
  enum class From : bool { Caller, Callee };
  /// May change a piece on its way. If it returns false, the connection is reset after that piece.
  using Fault = std::function<bool(From from, std::string& piece)>;

  /// Listens at a free port of `host`, and leads to the same port of `target_host`.
  TcpRelay(const std::string& host, const std::string& target_host);
  TcpRelay(const TcpRelay&) = delete;
  TcpRelay& operator=(const TcpRelay&) = delete;
  ~TcpRelay();

  [[nodiscard]] int port() const;
  /// All the bytes that have come, from either side.
  [[nodiscard]] std::string seen();
  /// It is called for one piece at a time.
  void set_fault(Fault fault);

 private:
  void accept_callers();
  void carry(const detail::Fd& caller);
  bool pass_on(From side, const detail::Fd& from, const detail::Fd& to);

  detail::Fd listener_;
  std::string target_;
  detail::EventFd stop_;
  std::mutex mutex_;
  std::string seen_;
  Fault fault_;
  std::thread acceptor_;
};

}  // namespace troupe::testing
