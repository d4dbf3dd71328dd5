#include "node/link.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

namespace troupe::detail {

template <class Message>
void Link::write_message(ConnectionId id, const Message& message) {
  std::string bytes;
  append_frame(bytes, {router_at(self_), router_at(peer_), kind_of<Message>, wire::encode(message)});
  write(id, bytes);
}

void Link::write(ConnectionId id, std::string_view bytes) {
  connections_.at(id).in_flight += bytes.size();
  sockets_.write(id, bytes);
}

Link::Progress Link::progress() const {
  Progress progress{.acknowledged = kept_from_, .received = received_};
  for (const std::string& batch : batches_) progress.unacknowledged += batch;
  return progress;
}

void Link::resume_from(Progress progress) {
  kept_from_ = sent_ = end_ = acknowledged_ = progress.acknowledged;
  received_ = progress.received;
  if (!progress.unacknowledged.empty()) send(std::move(progress.unacknowledged));
}

void Link::send(std::string frames) {
  end_ += frames.size();
  batches_.push_back(std::move(frames));
  max_batches_ = std::max(max_batches_, batches_.size());
  feed();
}

void Link::send_heartbeat(const Frame& heartbeat) {
  heartbeat_.clear();
  append_frame(heartbeat_, heartbeat);
  if (outgoing_) write(*outgoing_, std::exchange(heartbeat_, {}));
}

void Link::feed() {
  if (!outgoing_) return;
  const Connection& connection = connections_.at(*outgoing_);
  while (batches_sent_ < batches_.size() && connection.in_flight < max_in_flight &&
         sent_ < acknowledged_ + max_unacknowledged) {
    const std::string& batch = batches_[batches_sent_++];
    sent_ += batch.size();
    if (!resumes()) acknowledged_ = sent_;
    write(*outgoing_, batch);
  }
  forget_acknowledged();
}

/// Bytes that the outgoing connection has yet to carry stay, since the other side counts on them in its
/// offsets.
void Link::forget_acknowledged() {
  while (kept_from_ < std::min(acknowledged_, sent_)) {
    std::string& oldest = batches_.front();
    const std::size_t count = std::min<std::uint64_t>(oldest.size(), acknowledged_ - kept_from_);
    kept_from_ += count;
    if (count < oldest.size()) {
      oldest.erase(0, count);
      oldest.shrink_to_fit();
    } else {
      batches_.pop_front();
      --batches_sent_;
    }
  }
  if (max_batches_ > 1024 && batches_.size() < max_batches_ / 4) {
    batches_ =
        std::deque<std::string>(std::move_iterator{batches_.begin()}, std::move_iterator{batches_.end()});
    max_batches_ = batches_.size();
  }
}

void Link::add_connection(ConnectionId id, Resumes resumes) {
  connections_.try_emplace(id);
  resumes_ = resumes;
  if (resumes == Resumes::No && outgoing_) return;  // Keeping to the first keeps the frames in order.
  outgoing_ = id;
  if (resumes == Resumes::Yes) {
    sent_ = kept_from_;
    batches_sent_ = 0;
    write_message(id, LinkStart{++connections_started_, sent_});
    acknowledge();
    hang_up_replaced();
  }
  feed();
  if (!heartbeat_.empty()) write(id, std::exchange(heartbeat_, {}));
}

bool Link::is_replaced(ConnectionId id, const Connection& connection) const {
  return id != outgoing_ && connection.incoming && connection.incoming->number < latest_incoming_;
}

void Link::hang_up_replaced() {
  for (auto next = connections_.begin(); next != connections_.end();) {
    const auto& [id, connection] = *next++;
    if (!is_replaced(id, connection)) continue;
    sockets_.hang_up(id);
    connections_.erase(ConnectionId{id});
  }
}

bool Link::remove_connection(ConnectionId id) {
  if (connections_.erase(id) == 0) return false;
  if (id == outgoing_) outgoing_.reset();
  // The other side is about to move to a connection on which it has not started yet.
  return !outgoing_ || !resumes() || connections_.at(*outgoing_).incoming.has_value();
}

void Link::end(const std::string& why) {
  for (const auto& [id, connection] : connections_) {
    if (resumes()) write_message(id, LinkEnded{why});
    sockets_.hang_up(id);
  }
  connections_.clear();
  outgoing_.reset();
  batches_.clear();
  batches_sent_ = 0;
  kept_from_ = sent_ = end_;
}

void Link::on_written(ConnectionId id, std::size_t bytes) {
  const auto found = connections_.find(id);
  if (found == connections_.end()) return;
  found->second.in_flight -= bytes;
  feed();
}

void Link::acknowledge() {
  if (!outgoing_) return;  // The next connection begins with one.
  received_at_last_ack_ = received_;
  write_message(*outgoing_, LinkAck{received_});
}

void Link::on_read_ended() {
  if (received_ - received_at_last_ack_ >= max_unacknowledged_when_idle) acknowledge();
}

bool Link::receive(ConnectionId id, const Frame& frame) {
  const auto found = connections_.find(id);
  if (found == connections_.end()) return false;  // What it still held comes again on its successor.
  if (!resumes() || is_any_of<Heartbeat, LinkEnded>(frame)) return true;
  std::optional<LinkStart>& incoming = found->second.incoming;
  if (is_any_of<LinkStart>(frame)) {
    latest_incoming_ =
        std::max(latest_incoming_, incoming.emplace(wire::decode<LinkStart>(frame.body)).number);
    hang_up_replaced();
    return false;
  }
  if (is_any_of<LinkAck>(frame)) {
    const std::uint64_t received = wire::decode<LinkAck>(frame.body).received;
    if (received > end_) throw InvalidData{"a link acknowledges more than was sent"};
    acknowledged_ = std::max(acknowledged_, received);
    feed();
    return false;
  }
  if (!incoming || incoming->offset > received_) throw InvalidData{"a link has left some frames out"};
  incoming->offset += size_of(frame);
  if (incoming->offset <= received_) return false;
  received_ = incoming->offset;
  // The first acknowledgement tells the sender that a new connection works.
  const bool is_first = !std::exchange(found->second.has_delivered, true);
  if (is_first || received_ - received_at_last_ack_ >= bytes_per_ack) acknowledge();
  return true;
}

}  // namespace troupe::detail
