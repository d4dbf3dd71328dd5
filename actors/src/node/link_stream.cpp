#include "node/link_stream.hpp"

#include <sys/socket.h>

#include <algorithm>

#include "node/link.hpp"

namespace troupe::detail {
namespace {

constexpr std::size_t whole_read_bytes = std::size_t{64} << 10U;
constexpr std::size_t overflow_bytes = 512;

std::size_t bytes_moved(ssize_t result) { return static_cast<std::size_t>(std::max<ssize_t>(result, 0)); }

}  // namespace

LinkStream::ReadBuffers::ReadBuffers() : incoming(whole_read_bytes, '\0') {
  plaintext.reserve(2 * whole_read_bytes);  // A read may complete a record that an earlier one began.
}

// Both directions ignore the socket's errors, since CAF meets them next and reports the connection closed.

std::string_view LinkStream::read(std::string_view first, ReadBuffers& buffers) {
  std::string_view bytes = first;
  if (first.size() == first_read_bytes) {
    std::string& whole = buffers.incoming;
    std::size_t size = first.copy(whole.data(), first.size());
    size += bytes_moved(recv(socket_, &whole[size], whole.size() - size, MSG_DONTWAIT));
    bytes = {whole.data(), size};
  }
  if (!tls_) return bytes;
  buffers.plaintext.clear();
  tls_->receive(bytes, buffers.plaintext, outgoing_);
  return buffers.plaintext;
}

void LinkStream::queue(std::string_view frames) {
  frame_bytes_ += frames.size();
  if (tls_) {
    outgoing_.reserve(outgoing_.size() + frames.size() + (frames.size() / 512) + 64);
    tls_->send(frames, outgoing_);
  } else {
    outgoing_ += frames;
  }
}

LinkStream::Written LinkStream::write() {
  if (overflowing_ || queued().empty()) return {};
  written_ += bytes_moved(send(socket_, queued().data(), queued().size(), MSG_DONTWAIT | MSG_NOSIGNAL));
  Written written{.overflow = std::string{queued().substr(0, overflow_bytes)}};
  written_ += written.overflow.size();
  overflowing_ = !written.overflow.empty();

  // Records are longer than the frames in them, so this never reports a byte early.
  written.frame_bytes = frame_bytes_ - std::min(frame_bytes_, queued().size());
  frame_bytes_ -= written.frame_bytes;
  if (written_ >= outgoing_.size() / 2) outgoing_.erase(0, std::exchange(written_, 0));
  release_if_empty(outgoing_);
  return written;
}

}  // namespace troupe::detail
