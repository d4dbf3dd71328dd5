#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "protocol/direct_messages.hpp"
#include "protocol/retransmit_buffer.hpp"
#include "system/posix.hpp"
#include "system/tls_stream.hpp"

namespace troupe::detail {

/// One end of a direct connection. It first listens for its node, which passes it the socket. Nothing here
/// blocks, and any Error means that the connection is of no more use.
class DirectSocket {
 public:
  /// Listens at the path `endpoint`. `poller` reports `tag` whenever `receive` or `flush` has something to
  /// do.
  DirectSocket(Address self, DirectId id, std::string endpoint, const Fd& poller, void* tag);
  DirectSocket(const DirectSocket&) = delete;
  DirectSocket& operator=(const DirectSocket&) = delete;
  ~DirectSocket();

  [[nodiscard]] bool is_open() const { return stage_ == Stage::Open; }
  /// Takes what the node has passed so far. Returns whether that has opened the socket.
  bool take_from_node();

  // The rest need it open.

  [[nodiscard]] RetransmitBuffer& kept() const { return *reinterpret_cast<RetransmitBuffer*>(kept_.data()); }
  /// Appends what has arrived. `chunk` is a scratch buffer.
  void receive(std::span<char> chunk, std::string& into);
  /// Sends what it can, and takes that off `bytes`. A failure shows in the next `receive`.
  void flush(std::string& bytes);

 private:
  enum class Stage : std::uint8_t { Listening, AwaitingMemory, AwaitingSocket, Open };

  void watch(Fd socket);
  void control(int operation, unsigned events) const;
  void open(Fd socket, const DirectHandoff& note);
  void write(std::string& bytes);

  DirectId id_;
  TlsStream::Role role_;
  std::string endpoint_;
  const Fd& poller_;
  void* tag_;
  Stage stage_ = Stage::Listening;
  Fd socket_;  ///< The listener, then the node's connection to it, then the connection to the peer.
  Mapping kept_;
  std::optional<TlsStream> tls_;
  std::string encrypted_;  ///< It waits for room in the socket.
  bool full_ = false;
};

}  // namespace troupe::detail
