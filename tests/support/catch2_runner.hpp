#pragma once

namespace troupe::testing {

/// Runs the Catch2 tests that the command line selects, and returns the exit status.
int run_tests(int argc, char** argv);

}  // namespace troupe::testing
