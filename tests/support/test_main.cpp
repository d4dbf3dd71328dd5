#include "support/catch2_runner.hpp"

int main(int argc, char** argv) { return troupe::testing::run_tests(argc, argv); }
