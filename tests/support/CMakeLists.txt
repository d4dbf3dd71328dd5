# Catch2's implementation is slow to compile and gains nothing from sanitizing.
add_library(catch2_runner STATIC catch2_runner.cpp)
target_compile_options(catch2_runner PRIVATE -g0 -fno-sanitize=all)
target_compile_definitions(catch2_runner PUBLIC CATCH_CONFIG_NO_POSIX_SIGNALS)
target_include_directories(catch2_runner PUBLIC "${PROJECT_SOURCE_DIR}/tests")
target_link_libraries(catch2_runner PUBLIC Catch2::Catch2 "${RAPIDCHECK_LIBRARY}")

add_library(test_main STATIC test_main.cpp)
target_link_libraries(test_main PUBLIC catch2_runner)

add_library(cluster_test_main STATIC cluster_test_main.cpp)
target_link_libraries(cluster_test_main PUBLIC catch2_runner Troupe::troupe)

# troupe_full_disk_test(<name>)
#
# Runs the cases of <name>-test that are tagged [.full-disk], where they can mount a SmallDisk.
function(troupe_full_disk_test name)
  add_test(NAME ${name}-full-disk
    COMMAND "${PROJECT_SOURCE_DIR}/tests/support/with_own_mounts.sh" $<TARGET_FILE:${name}-test> "[full-disk]")
  set_tests_properties(${name}-full-disk PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
endfunction()
