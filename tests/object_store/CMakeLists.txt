foreach(part IN ITEMS reading training)
  add_test(NAME object-store-${part}
           COMMAND python3 -B "${CMAKE_CURRENT_SOURCE_DIR}/${part}_test.py" "$<TARGET_FILE:troupe_launcher>")
  set_tests_properties(object-store-${part} PROPERTIES TIMEOUT 600)
endforeach()
