#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "protocol/environment.hpp"

namespace troupe::detail {

/// The system actor that keeps actors' logs, each as a file and the one before it. Those of detached actors
/// go by name, and outlast the cluster. The others go by id, in a folder and within a limit of their own.
class ActorLogsActor final : public Receiver {
 public:
  using Print = std::function<void(const std::string& line)>;

  /// With no `folder`, as on an embedded cluster, it prints the lines that no program has been sent.
  ActorLogsActor(Transport& transport, std::filesystem::path folder, Print print);

  void on_frame(const Frame& frame) override { dispatch(ActorLogsInbox{}, frame, *this); }

  void on(Address from, const AppendActorLog& message);
  void on(Address from, const ReadActorLog& message);

 private:
  [[nodiscard]] std::filesystem::path file_of(const ActorName& actor) const;
  void append(const ActorName& actor, const std::string& text);
  void make_room_for_a_log(const std::filesystem::path& folder) const;

  Transport& transport_;
  std::filesystem::path folder_;
  Print print_;
  bool is_failing_ = false;
};

}  // namespace troupe::detail
