#include "process/rpc_client.hpp"

#include <utility>

namespace troupe::detail {

std::string RpcClient::ask_encoded(Address to, Kind kind, std::string request) {
  loop_.check_connected();
  const Ticket ticket = next_id(last_ticket_);
  loop_.transport().send_encoded(to, kind, request.replace(0, sizeof ticket, wire::encode(ticket)));
  return await_reply(ticket, to, never);
}

bool RpcClient::has_actor_services() {
  if (!has_actor_services_)
    has_actor_services_ = ask_if_known(head_address, AskActorServices{}, kind_of<ListActors>).has_value();
  return *has_actor_services_;
}

bool RpcClient::has_monitor() {
  if (!has_monitor_)
    has_monitor_ = ask_if_known(head_address, AskMonitoring{}, kind_of<ListActors>).has_value();
  return *has_monitor_;
}

void RpcClient::require_actor_services(std::string_view feature) {
  if (!has_actor_services())
    throw Unsupported{std::string{feature} +
                      " needs a later release of Troupe than this cluster's head runs"};
}

std::string RpcClient::await_reply(Ticket ticket, Address to, Time deadline) {
  const Asked& asked = asked_[ticket] = {.node = to.node};
  loop_.wait([&] { return asked.reply || loop_.disconnection(); }, deadline);
  std::optional<Reply> reply = std::move(asked_.extract(ticket).mapped().reply);
  if (!reply) {
    loop_.check_connected();
    throw Timeout{(is_in_head(to) ? "the head" : "node " + troupe::to_string(to.node)) +
                  " did not answer in time"};
  }
  if (reply->failure) reply->failure->raise();
  return std::move(reply->answer);
}

void RpcClient::on(Address /*from*/, Reply message) {
  const auto asked = asked_.find(message.ticket);
  if (asked == asked_.end()) return;
  asked->second.reply = std::move(message);
  loop_.changed();
}

void RpcClient::on(Address /*from*/, const NodeGone& message) {
  for (auto& [ticket, asked] : asked_) {
    if (asked.node != message.node || asked.reply) continue;
    asked.reply = {.failure =
                       Failure{ErrorCode::NotFound, "node " + troupe::to_string(message.node) + " is gone"}};
    loop_.changed();
  }
}

}  // namespace troupe::detail
