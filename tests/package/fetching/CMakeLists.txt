# A user's project that builds Troupe from the git repository at TROUPE_URL, with the default options.
cmake_minimum_required(VERSION 3.25)
project(Fetching LANGUAGES CXX)

include(FetchContent)
FetchContent_Declare(Troupe GIT_REPOSITORY "${TROUPE_URL}" GIT_TAG main)
FetchContent_MakeAvailable(Troupe)

add_executable(first_program "${troupe_SOURCE_DIR}/examples/first_program.cpp")
target_link_libraries(first_program PRIVATE Troupe::troupe)

# For ../fetch.sh: what such a project sees of each part.
file(WRITE "${PROJECT_BINARY_DIR}/parts" "${TROUPE_BUILD_DATASETS} ${TROUPE_BUILD_TRAIN} ${TROUPE_BUILD_CLI}")
