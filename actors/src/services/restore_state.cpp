#include <troupe/actors/cluster.hpp>

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

#include "services/state_database.hpp"
#include "system/posix.hpp"

namespace troupe {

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
    fs::copy_file(backup, partial / "state.db");
    fs::permissions(partial / "state.db", fs::perms::owner_read | fs::perms::owner_write);
    if (fs::file_size(backup) == 0) throw InvalidData{"it is empty"};
    detail::open_state_in(partial)->check_integrity();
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
