if(NOT TROUPE_SANITIZE)
  add_test(NAME package COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/outside.sh" "${PROJECT_BINARY_DIR}")
  set_tests_properties(package PROPERTIES TIMEOUT 600)
endif()
