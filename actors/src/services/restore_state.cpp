#include <troupe/actors/cluster.hpp>

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

#include "services/state_database.hpp"
#include "system/posix.hpp"

namespace troupe {
namespace {

void copy_for_owner(const std::filesystem::path& from, const std::filesystem::path& to) {
  std::filesystem::copy_file(from, to);
  std::filesystem::permissions(to, std::filesystem::perms::owner_read | std::filesystem::perms::owner_write);
}

void check_copy(const std::filesystem::path& folder) {
  try {
    const std::unique_ptr<detail::StateDatabase> copy = detail::open_state_in(folder);
    copy->check_integrity();
    if (copy->list({}).empty()) throw InvalidData{"it holds no actor's state"};
  } catch (const InvalidData& error) {
    const std::string path = folder / "state.db";
    std::string why = error.what();
    if (const std::size_t at = why.find(path); at != std::string::npos) why.replace(at, path.size(), "it");
    throw InvalidData{why};
  }
}

}  // namespace

/// The copy is checked in a folder of its own, which then takes the place of the real one in one step.
void restore_state(const std::string& backup, const std::string& state_folder) {
  namespace fs = std::filesystem;
  const fs::path target = fs::absolute(state_folder) / "durable";
  const fs::path partial = target.string() + ".partial";
  detail::open_file(backup, detail::Access::ReadOnly);
  std::error_code ignored;
  try {
    if (fs::exists(target) && !detail::open_state_in(target)->list({}).empty())
      throw AlreadyExists{target.string() +
                          " holds durable state already. To replace it, move that folder away first"};
    fs::remove_all(partial);
    fs::create_directories(partial);
    fs::permissions(partial, fs::perms::owner_all);
    copy_for_owner(backup, partial / "state.db");
    // It may be a cluster's own file, whose latest changes are in its log.
    if (fs::exists(backup + "-wal")) copy_for_owner(backup + "-wal", partial / "state.db-wal");
    check_copy(partial);
    if (fsync(detail::open_file(partial / "state.db", detail::Access::ReadOnly).get()) != 0)
      throw_errno("cannot write the copy");
    fs::remove_all(target);
    fs::rename(partial, target);
  } catch (const Error& error) {
    fs::remove_all(partial, ignored);
    Error{error.code(), "cannot restore " + backup + ": " + error.what()}.raise();
  } catch (const fs::filesystem_error& error) {
    fs::remove_all(partial, ignored);
    throw IoError{"cannot restore " + backup + ": " + error.what()};
  }
}

}  // namespace troupe
