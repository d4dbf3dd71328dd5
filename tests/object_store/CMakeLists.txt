foreach(part IN ITEMS reading training writing)
  add_test(NAME object-store-${part}
           COMMAND python3 -B "${CMAKE_CURRENT_SOURCE_DIR}/${part}_test.py" "$<TARGET_FILE:troupe_launcher>")
  set_tests_properties(object-store-${part} PROPERTIES TIMEOUT 600)
endforeach()

add_executable(storage-calls storage_calls.cpp)
target_include_directories(storage-calls PRIVATE "${PROJECT_SOURCE_DIR}/datasets/src")
target_link_libraries(storage-calls PRIVATE test_main Troupe::dataset_formats)
set_target_properties(storage-calls PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
add_test(NAME object-store-storage
         COMMAND python3 -B "${CMAKE_CURRENT_SOURCE_DIR}/storage_test.py" "$<TARGET_FILE:storage-calls>")
set_tests_properties(object-store-storage PROPERTIES TIMEOUT 600)
