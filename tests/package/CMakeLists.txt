add_test(NAME completion COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/completion.sh" $<TARGET_FILE:troupe_launcher>)
add_test(NAME package-arrow COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/arrow.sh")

if(NOT TROUPE_SANITIZE)
  foreach(way IN ITEMS installed deb fetch)
    add_test(NAME package-${way} COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/${way}.sh" "${PROJECT_BINARY_DIR}")
    set_tests_properties(package-${way} PROPERTIES TIMEOUT 600 SKIP_RETURN_CODE 77)
  endforeach()
  add_test(NAME reference
           COMMAND python3 "${PROJECT_SOURCE_DIR}/scripts/reference.py" --check $<TARGET_FILE:troupe_launcher>)
endif()
