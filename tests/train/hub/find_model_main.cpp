#include <troupe/train/hub.hpp>

#include "download_bar.hpp"

#include <cstdio>
#include <exception>

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: find-model FOLDER_OR_NAME\n", stderr);
    return 2;
  }
  try {
    std::puts(troupe::train::find_model(argv[1], troupe::cli::hub_options_for_command()).c_str());
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
