# Line tables, for the stack in the report of a crash.
add_compile_options($<$<CONFIG:Release>:-g1>)

# Each example runs as a test, which checks what it prints.
function(troupe_example name expected)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE Troupe::troupe)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/examples")
  add_test(NAME example-${name} COMMAND ${name} ${ARGN})
  set_tests_properties(example-${name} PROPERTIES PASS_REGULAR_EXPRESSION "${expected}" TIMEOUT 120)
endfunction()

troupe_example(first_program "^9\n$")
troupe_example(parameter_server "^weights: 2.0 -3.0 0.5\n$")
troupe_example(queens "^2680 solutions\n$")
set(licence "${PROJECT_SOURCE_DIR}/LICENSE")
troupe_example(word_count "^300 the\n" "${licence}" "${licence}" "${licence}")
troupe_example(score_parquet "Scored 100000 rows")
target_link_libraries(score_parquet PRIVATE Troupe::datasets)
troupe_example(train_classifier "Held-out accuracy: (9[5-9]|100)%")
target_link_libraries(train_classifier PRIVATE Troupe::train)

# Name libtorch's folder, or that of Python's torch package, in CMAKE_PREFIX_PATH.
find_path(TORCH_HEADERS ATen/DLConvertor.h)
find_library(TORCH_CPU_LIBRARY torch_cpu)
find_library(TORCH_CORE_LIBRARY c10)
if(TORCH_HEADERS AND TORCH_CPU_LIBRARY AND TORCH_CORE_LIBRARY)
  add_executable(train_libtorch train_libtorch.cpp)
  target_include_directories(train_libtorch SYSTEM PRIVATE "${TORCH_HEADERS}" "${TORCH_HEADERS}/torch/csrc/api/include")
  target_link_libraries(train_libtorch PRIVATE Troupe::gpu Troupe::train "${TORCH_CPU_LIBRARY}" "${TORCH_CORE_LIBRARY}")
  set_target_properties(train_libtorch PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/examples")
  add_test(NAME example-train_libtorch
           COMMAND sh -c [[rm -rf libtorch-run && "$0" libtorch-run 1 && "$0" libtorch-run 2]] $<TARGET_FILE:train_libtorch>)
  set_tests_properties(example-train_libtorch PROPERTIES TIMEOUT 120
    PASS_REGULAR_EXPRESSION "^Step 50[^\n]*\nStep 100[^\n]*\nStep 150[^\n]*\nStep 200: loss 0.0[0-9]*\n$")
endif()

add_executable(key_value key_value/main.cpp)
target_link_libraries(key_value PRIVATE Troupe::troupe)
set_target_properties(key_value PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/examples")
add_test(NAME example-key_value
         COMMAND sh -c [[rm -rf kv-state && "$0" add a 2 && "$0" add a 3 && "$0" add b 1 && "$0" total]]
                 $<TARGET_FILE:key_value>)
set_tests_properties(example-key_value PROPERTIES PASS_REGULAR_EXPRESSION "^2\n5\n1\n6\n$" TIMEOUT 120)

if(NOT TROUPE_SANITIZE)
  set(rlhf_output "${CMAKE_CURRENT_BINARY_DIR}/rlhf-run")
  add_test(NAME example-rlhf
           COMMAND sh -c [[rm -rf "$2" && exec python3 "$0" --troupe "$1" --output "$2"]]
                   "${CMAKE_CURRENT_SOURCE_DIR}/rlhf/run.py" $<TARGET_FILE:troupe_launcher> "${rlhf_output}")
  set_tests_properties(example-rlhf PROPERTIES TIMEOUT 600)
endif()

add_subdirectory(service service-build)  # The program takes the name `service` in the build folder.
