#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "system/tls_stream.hpp"

namespace troupe::detail {

/// The bytes of one connection to another node, encrypted if its handshake said so.
///
/// CAF watches the socket, but its buffers never shrink. So CAF reads only the first bytes of a burst, and
/// writes only a few when the socket is full. This class moves the rest.
class LinkStream {
 public:
  static constexpr std::size_t first_read_bytes = std::size_t{4} << 10U;

  /// One for all of a node's streams.
  struct ReadBuffers {
    ReadBuffers();
    std::string incoming;
    std::string plaintext;
  };

  /// It does not own `socket`. `tls` is established, or null.
  LinkStream(int socket, std::shared_ptr<TlsStream> tls) : socket_{socket}, tls_{std::move(tls)} {}

  /// Takes what CAF has read, and returns the frames' bytes. They are valid until `buffers` is used again.
  /// Throws InvalidData if a record was altered.
  std::string_view read(std::string_view first, ReadBuffers& buffers);

  void queue(std::string_view frames);
  [[nodiscard]] std::string_view queued() const { return std::string_view{outgoing_}.substr(written_); }

  struct Written {
    std::size_t frame_bytes = 0;
    std::string overflow;  ///< For CAF to write, if the socket is full. `on_overflow_written` must follow.
  };
  /// Writes as much of the queue as the socket takes at once.
  Written write();
  void on_overflow_written() { overflowing_ = false; }

 private:
  int socket_;
  std::shared_ptr<TlsStream> tls_;
  std::string outgoing_;
  std::size_t written_ = 0;
  std::size_t frame_bytes_ = 0;  ///< Queued, and not yet reported as written.
  bool overflowing_ = false;
};

}  // namespace troupe::detail
