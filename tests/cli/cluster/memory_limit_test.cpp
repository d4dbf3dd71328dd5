#include "site.hpp"

#include <catch2/catch.hpp>

namespace troupe::cli {
namespace {

TEST_CASE("--memory-limit bounds the workers of a job") {
  Site site;
  site.start_head({"--memory-limit", "256M"});  // Far above what idle workers hold under a sanitizer.
  CHECK_THAT(site.troupe({"job", "submit", "--", MEMORY_PROGRAM}).output,
             Catch::Contains("its memory limit is 256.0 MiB") && Catch::Contains("task hoard"));
}

TEST_CASE("a --memory-limit that is no size, or has lost its unit, is refused") {
  const Ran ran = Site{}.troupe(
      {"start", "--head", "--port", "0", "--http-port", "0", "--memory-limit", GENERATE("lots", "0", "512")});
  CHECK(ran.status == 2);
  CHECK_THAT(ran.errors, Catch::Contains("--memory-limit has"));
}

}  // namespace
}  // namespace troupe::cli
