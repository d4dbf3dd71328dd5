#include "hosting/worker_rings.hpp"

#include <sys/epoll.h>

#include <algorithm>
#include <array>
#include <span>

#include "transport/ring_link.hpp"

namespace troupe::detail {

WorkerRings::WorkerRings(Address self, std::string folder, const EventFd& wakeup)
    : self_{self},
      folder_{std::move(folder)},
      wakeup_{wakeup},
      poller_{Fd::checked(epoll_create1(EPOLL_CLOEXEC), "cannot make an epoll descriptor")} {
  watch(wakeup.descriptor(), nullptr);
}

WorkerRings::~WorkerRings() = default;

void WorkerRings::watch(int descriptor, RingLink* link) {
  epoll_event event{.events = EPOLLIN, .data = {.ptr = link}};
  if (epoll_ctl(poller_.get(), EPOLL_CTL_ADD, descriptor, &event) != 0) throw_errno("cannot poll a socket");
}

RingLink* WorkerRings::link_to(Address worker) {
  if (worker.node != self_.node || !worker.is_process() || worker.is_driver()) return nullptr;
  if (const auto found = links_.find(worker); found != links_.end()) return found->second.get();
  if (links_.size() >= max_ring_links) return nullptr;
  try {
    std::unique_ptr<RingLink> link = RingLink::dial(folder_, self_, worker, false);
    watch(link->socket.get(), link.get());
    return (links_[worker] = std::move(link)).get();
  } catch (const Error&) {
    return nullptr;
  }
}

bool WorkerRings::send(const Frame& frame) {
  RingLink* link = link_to(frame.to);
  if (link == nullptr) return false;
  append_frame(link->unsent, frame);
  link->flush();
  return true;
}

void WorkerRings::wait(Time deadline) {
  using std::chrono::milliseconds;
  const bool is_idle =
      std::ranges::all_of(links_, [](const auto& entry) { return entry.second->in->await_bytes(); });
  const Duration left =
      std::clamp<Duration>(deadline - std::chrono::steady_clock::now(), {}, std::chrono::hours{1});
  const int timeout = is_idle ? static_cast<int>(std::chrono::ceil<milliseconds>(left).count()) : 0;
  std::array<epoll_event, 64> events{};
  const int count = std::max(epoll_wait(poller_.get(), events.data(), events.size(), timeout), 0);
  for (const epoll_event& event : std::span{events.data(), static_cast<std::size_t>(count)}) {
    if (event.data.ptr == nullptr) {
      wakeup_.clear();
    } else {
      static_cast<RingLink*>(event.data.ptr)->take_wakes();
    }
  }
  for (const auto& [worker, link] : links_) link->in->stop_awaiting_bytes();
}

void WorkerRings::receive(Receiver& receiver) {
  for (const auto& [worker, link] : links_) {
    if (link->read()) deliver_frames(link->received, [&](const Frame& frame) { receiver.on_frame(frame); });
    if (!link->unsent.empty()) link->flush();
    // A forked child may share the socket, so closing it would not take it out of the poller.
    if (link->closed) epoll_ctl(poller_.get(), EPOLL_CTL_DEL, link->socket.get(), nullptr);
  }
  std::erase_if(links_, [](const auto& entry) { return entry.second->closed; });
}

}  // namespace troupe::detail
