#include "services/actor_logs.hpp"

#include <fcntl.h>
#include <fmt/chrono.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <ctime>
#include <vector>

#include "hosting/code_table.hpp"
#include "monitoring/requests.hpp"
#include "system/posix.hpp"

namespace troupe::detail {
namespace {

constexpr off_t log_file_bytes = off_t{1} << 20U;
constexpr std::size_t max_log_files = 1000;
constexpr std::size_t readable_name_length = 100;
constexpr const char* by_id_folder = "by-id";

std::string older_file(const std::filesystem::path& file) { return file.string() + ".old"; }

}  // namespace

ActorLogsActor::ActorLogsActor(Transport& transport, std::filesystem::path folder, Print print)
    : transport_{transport}, folder_{std::move(folder)}, print_{std::move(print)} {
  std::error_code ignored;
  if (!folder_.empty())
    remove_all(folder_ / by_id_folder, ignored);  // This cluster will use those ids again.
}

/// The hash keeps names apart that look alike once they are cut and cleaned.
std::filesystem::path ActorLogsActor::file_of(const ActorName& actor) const {
  std::string readable = actor.name.substr(0, readable_name_length);
  std::ranges::replace_if(readable, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
  return (actor.name_space == logs_by_id ? folder_ / by_id_folder : folder_) /
         fmt::format("{}-{:016x}.log", readable, stable_hash(wire::encode(actor)));
}

void ActorLogsActor::on(Address from, const AppendActorLog& message) {
  const std::string time = fmt::format("{:%FT%TZ}", fmt::gmtime(std::time(nullptr)));
  std::string text;
  for (const LogRecord& record : message.lines.records) {
    text += fmt::format("{} ({}) {}\n", time, record.source, record.text);
    if (folder_.empty() && message.is_only_copy) print_(fmt::format("({}) {}", record.source, record.text));
  }
  try {
    if (!folder_.empty()) append(message.log, text);
    is_failing_ = false;
  } catch (const Error& error) {
    if (!std::exchange(is_failing_, true))
      print_(std::string{"actors' output is being lost: "} + error.what());
  }
  if (message.ticket != Ticket{}) transport_.answer(from, message, {});
  if (message.lines.worker) transport_.send(node_at(from.node), LogPrinted{message.lines.worker});
}

void ActorLogsActor::append(const ActorName& actor, const std::string& text) {
  const std::filesystem::path file = file_of(actor);
  struct stat status{};
  if (stat(file.c_str(), &status) != 0) {
    make_room_for_a_log(file.parent_path());
  } else if (status.st_size >= log_file_bytes) {
    rename(file.c_str(), older_file(file).c_str());
  }
  const std::string action = "cannot write " + file.string();
  write_all(Fd::checked(open(file.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600), action), text,
            action);
}

void ActorLogsActor::make_room_for_a_log(const std::filesystem::path& folder) const {
  mkdir(folder_.c_str(), 0700);
  mkdir(folder.c_str(), 0700);
  std::error_code ignored;
  std::vector<std::pair<std::filesystem::file_time_type, std::filesystem::path>> logs;
  for (const auto& entry : std::filesystem::directory_iterator{folder, ignored}) {
    if (entry.path().extension() == ".log")
      logs.emplace_back(std::filesystem::file_time_type{}, entry.path());
  }
  if (logs.size() < max_log_files) return;
  for (auto& [time, file] : logs) time = last_write_time(file, ignored);
  std::ranges::sort(logs);
  logs.resize(folder == folder_ ? 1 : max_log_files / 10);  // Logs by id come fast, so they go in batches.
  for (const auto& [time, file] : logs) {
    unlink(file.c_str());
    unlink(older_file(file).c_str());
  }
}

void ActorLogsActor::on(Address from, const ReadActorLog& message) {
  try {
    if (folder_.empty()) throw Unsupported{"only a standalone cluster keeps actors' logs"};
    const std::string file = file_of(message.log);
    const bool exists = access(file.c_str(), F_OK) == 0;
    if (!exists && message.log.name_space == logs_by_id)
      throw NotFound{"no actor with the id " + message.log.name + " has written to its log"};
    if (!exists)
      throw NotFound{"no detached actor named '" + to_string(message.log) + "' has written to its log" +
                     namespace_hint(message.log)};
    std::string text;
    for (const std::string& part : {older_file(file), file}) {
      if (access(part.c_str(), F_OK) == 0)
        text += read_all(open_file(part, Access::ReadOnly), "cannot read " + part);
    }
    transport_.answer(from, message, text);
  } catch (const Error& error) {
    transport_.refuse(from, message.ticket, Failure::of(error));
  }
}

}  // namespace troupe::detail
