# Each example checks its own result, and runs as a test.
function(troupe_example name expected)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE Troupe::troupe)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/examples")
  add_test(NAME example-${name} COMMAND ${name} ${ARGN})
  set_tests_properties(example-${name} PROPERTIES PASS_REGULAR_EXPRESSION "${expected}" TIMEOUT 120)
endfunction()

troupe_example(first_program "^9\n$")
