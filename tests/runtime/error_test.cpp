#include <troupe/runtime/error.hpp>

#include <catch2/catch.hpp>

#include <cerrno>

namespace troupe {
namespace {

TEST_CASE("an error is raised as the type of its code") {
  CHECK_THROWS_AS(Error(ErrorCode::ActorDied, "gone").raise(), ActorDied);
  CHECK_THROWS_WITH(Error(ErrorCode::Disconnected, "gone").raise(), "gone");
  CHECK(to_string(ErrorCode::WorkerDied) == "WorkerDied");
}

TEST_CASE("a full disk has an error of its own") {
  errno = ENOSPC;
  CHECK_THROWS_AS(throw_errno("cannot write a.bin"), DiskFull);
  errno = EACCES;
  CHECK_THROWS_WITH(throw_errno("cannot write a.bin"), "cannot write a.bin: Permission denied");
}

}  // namespace
}  // namespace troupe
