#include "transport/direct_stream.hpp"

#include <algorithm>

namespace troupe::detail {

void DirectStream::end() {
  fence();
  kept_ = nullptr;
  to_socket_ = std::string{};
}

bool DirectStream::may_use_socket(std::size_t size) const {
  return !fenced_ && acknowledged_ >= node_.sent &&
         end_ + size - acknowledged_ <= RetransmitBuffer::capacity &&
         to_socket_.size() + size <= RetransmitBuffer::capacity;
}

void DirectStream::send(const Frame& frame) {
  if (kept_ == nullptr) {
    append_frame(to_node_, frame);
  } else if (const std::size_t size = size_of(frame); may_use_socket(size)) {
    mark(Via::Socket, end_);
    append_frame(to_socket_, frame);
    kept_->keep(end_, std::string_view{to_socket_}.substr(to_socket_.size() - size));
    end_ += size;
    socket_.sent = end_;
  } else {
    copy_kept_to_node();
    mark(Via::Node, end_);
    append_frame(to_node_, frame);
    end_ += size;
    node_.sent = end_;
    fenced_ = false;
  }
}

void DirectStream::fence() {
  if (kept_ != nullptr) copy_kept_to_node();
  fenced_ = true;
}

void DirectStream::copy_kept_to_node() {
  const std::uint64_t begin = std::max(acknowledged_, node_.sent);
  if (begin == end_) return;
  mark(Via::Node, begin);
  kept_->copy(begin, end_, to_node_);
  node_.sent = end_;
}

void DirectStream::acknowledge() {
  if (kept_ != nullptr && to_socket_.size() < RetransmitBuffer::capacity) mark(Via::Socket, socket_.sent);
}

/// Sends nothing if the peer knows all that the mark would say.
void DirectStream::mark(Via via, std::uint64_t offset) {
  Route& route = via == Via::Node ? node_ : socket_;
  if (!route.owes_mark && route.sent == offset) return;
  mark_.clear();
  wire::put(mark_, DirectMark{offset, received_, read_from_socket_});
  append_frame(via == Via::Node ? to_node_ : to_socket_, {self_, peer_, kind_of<DirectMark>, mark_.bytes()});
  route.sent = offset;
  route.owes_mark = false;
  received_at_last_mark_ = received_;
}

void DirectStream::take_mark(Route& route, const DirectMark& mark) {
  if (mark.offset > received_) throw InvalidData{"a direct connection has left some frames out"};
  if (mark.received > end_) throw InvalidData{"a direct connection acknowledges more than was sent"};
  route.incoming = mark.offset;
  acknowledged_ = std::max(acknowledged_, mark.received);
  read_by_peer_ = std::max(read_by_peer_, mark.read_from_socket);
  if (kept_ != nullptr) kept_->release_before(acknowledged_);
}

bool DirectStream::receive(Via via, const Frame& frame) {
  Route& route = via == Via::Node ? node_ : socket_;
  if (is_any_of<DirectMark>(frame)) {
    take_mark(route, wire::decode<DirectMark>(frame.body));
    return false;
  }
  if (!route.incoming) {
    if (via == Via::Socket) throw InvalidData{"a direct connection does not begin with a mark"};
    return true;
  }
  *route.incoming += size_of(frame);
  const std::uint64_t frame_end = *route.incoming;
  if (via == Via::Socket) read_from_socket_ = frame_end;
  node_.owes_mark = socket_.owes_mark = true;
  if (frame_end <= received_) return false;
  received_ = frame_end;
  if (received_ - received_at_last_mark_ >= RetransmitBuffer::capacity / 4) acknowledge();
  return true;
}

}  // namespace troupe::detail
