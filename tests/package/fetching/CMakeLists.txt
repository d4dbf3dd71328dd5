# A user's project that builds Troupe's tasks and actors from the git repository at TROUPE_URL.
cmake_minimum_required(VERSION 3.25)
project(Fetching LANGUAGES CXX)

include(FetchContent)
set(TROUPE_BUILD_DATASETS OFF)  # And with it training and the command.
FetchContent_Declare(Troupe GIT_REPOSITORY "${TROUPE_URL}" GIT_TAG main)
FetchContent_MakeAvailable(Troupe)

add_executable(first_program "${troupe_SOURCE_DIR}/examples/first_program.cpp")
target_link_libraries(first_program PRIVATE Troupe::troupe)
