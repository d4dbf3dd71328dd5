foreach(program IN ITEMS ledger positions)
  add_executable(released-${program} ${program}.cpp)
  set_target_properties(released-${program} PROPERTIES
    OUTPUT_NAME ${program} RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
endforeach()
target_link_libraries(released-ledger PRIVATE Troupe::troupe)
target_link_libraries(released-positions PRIVATE Troupe::datasets)

add_test(NAME released-samples
         COMMAND python3 -B "${CMAKE_CURRENT_SOURCE_DIR}/samples_test.py" "$<TARGET_FILE:troupe_launcher>"
                 "${CMAKE_CURRENT_BINARY_DIR}" "${CMAKE_CURRENT_SOURCE_DIR}/samples/0.1.0")
set_tests_properties(released-samples PROPERTIES TIMEOUT 600)
