# Each example runs as a test, which checks what it prints. tests/embedding runs the service.

# troupe_example_test(<name> <regular expression> <command>...)
function(troupe_example_test name expected)
  add_test(NAME example-${name} COMMAND ${ARGN})
  set_tests_properties(example-${name} PROPERTIES PASS_REGULAR_EXPRESSION "${expected}" TIMEOUT 120)
endfunction()

troupe_example_test(first_program "^9\n$" first_program)
troupe_example_test(parameter_server "^weights: 2.0 -3.0 0.5\n$" parameter_server)
troupe_example_test(queens "^2680 solutions\n$" queens)
set(licence "${PROJECT_SOURCE_DIR}/LICENSE")
troupe_example_test(word_count "^300 the\n" word_count "${licence}" "${licence}" "${licence}")
troupe_example_test(score_parquet "Scored 100000 rows" score_parquet)
troupe_example_test(train_classifier "Held-out accuracy: (9[5-9]|100)%" train_classifier)
troupe_example_test(key_value "^2\n5\n1\n6\n$"
  sh -c [[rm -rf kv-state && "$0" add a 2 && "$0" add a 3 && "$0" add b 1 && "$0" total]] $<TARGET_FILE:key_value>)

if(TARGET train_libtorch)
  troupe_example_test(train_libtorch "^Step 50[^\n]*\nStep 100[^\n]*\nStep 150[^\n]*\nStep 200: loss 0.0[0-9]*\n$"
    sh -c [[rm -rf libtorch-run && "$0" libtorch-run 1 && "$0" libtorch-run 2]] $<TARGET_FILE:train_libtorch>)
endif()

if(NOT TROUPE_SANITIZE)
  set(rlhf_output "${CMAKE_CURRENT_BINARY_DIR}/rlhf-run")
  add_test(NAME example-rlhf
           COMMAND sh -c [[rm -rf "$2" && exec python3 "$0" --troupe "$1" --output "$2"]]
                   "${CMAKE_CURRENT_SOURCE_DIR}/rlhf/run.py" $<TARGET_FILE:troupe_launcher> "${rlhf_output}")
  set_tests_properties(example-rlhf PROPERTIES TIMEOUT 600)
endif()
