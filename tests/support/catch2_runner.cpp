#include "support/catch2_runner.hpp"

#define CATCH_CONFIG_RUNNER
#include <catch2/catch.hpp>

namespace troupe::testing {

int run_tests(int argc, char** argv) { return Catch::Session{}.run(argc, argv); }

}  // namespace troupe::testing
