find_package(nlohmann_json 3 REQUIRED)

# Each folder of inputs has a target of the same name.
file(GLOB targets CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/inputs" inputs/*)
list(TRANSFORM targets APPEND .cpp)

# scripts/fuzz takes its include folders and libraries from this program.
troupe_test(fuzz
  SOURCES replay_test.cpp ${targets}
  LIBRARIES test_main troupe_internals troupe_openai troupe_scaling Troupe::train nlohmann_json::nlohmann_json)
foreach(library IN ITEMS datasets train)
  target_include_directories(fuzz-test PRIVATE "${PROJECT_SOURCE_DIR}/${library}/src")
endforeach()
target_compile_definitions(fuzz-test PRIVATE FUZZ_INPUTS="${CMAKE_CURRENT_SOURCE_DIR}/inputs")
