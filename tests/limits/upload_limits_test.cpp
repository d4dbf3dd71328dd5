// Uploads and bundles past the limits in docs/limits.md.

#include <troupe/actors/cluster.hpp>

#include "bundle/bundle.hpp"
#include "cap.hpp"
#include "cluster/zip.hpp"
#include "support/cluster.hpp"
#include "support/scratch_folder.hpp"

#include <catch2/catch.hpp>

namespace troupe::testing {
namespace {

using Catch::Contains;

/// A zip of one file, whose headers say that it unpacks to `claimed` bytes.
std::string zip_claiming(std::size_t real, std::uint32_t claimed) {
  ScratchFolder folder;
  stretched(folder.write("zeros", ""), real);
  std::string zip = cli::zip_folder(folder.path(), {});
  const std::string size = detail::wire::encode(claimed);
  constexpr std::size_t size_in_own_header = 22;
  constexpr std::size_t size_in_contents = 24;
  zip.replace(size_in_own_header, size.size(), size);
  return zip.replace(zip.rfind("PK\1\2") + size_in_contents, size.size(), size);
}

}  // namespace

TEST_CASE("a zip is refused for the size that it declares, or that it turns out to have", "[limits][ZIP-1]") {
  const std::string boastful = zip_claiming(1, 3U << 30U);
  CHECK_THAT(refusal_of([&] { cli::check_zip(boastful); }), Contains("2 GiB"));

  const ScratchFolder folder;
  const std::string bomb = zip_claiming(16 << 20U, 1);
  CHECK_THAT(refusal_of([&] { cli::unzip(bomb, folder.path(), {.bytes = 1 << 20U}); }, 8),
             Contains("1 MiB unpacked"));
  CHECK(file_size(folder / "zeros") <= 1 << 20U);
}

TEST_CASE("a working folder past its limit is refused unread", "[limits]") {
  ScratchFolder folder;
  stretched(folder.write("work/large", ""), std::uint64_t{64} << 30U);
  CHECK_THAT(refusal_of([&] { std::ignore = cli::zip_folder(folder / "work", {}); }), Contains("2 GiB"));

  const Runtime head = start_head(
      registered_code(),
      {.network = {.port = 0, .token = "t"}, .node = {.cpus = 0}, .state_folder = folder / "head"});
  setenv(detail::working_folder_variable, (folder / "work").c_str(), 1);
  CHECK_THAT(refusal_of([&] { start_cluster({.address = head.address(), .token = "t"}); }, 256),
             Contains("2 GiB") && Contains("work/large"));
  unsetenv(detail::working_folder_variable);
}

}  // namespace troupe::testing
