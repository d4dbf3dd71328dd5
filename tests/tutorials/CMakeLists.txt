# These tests are a new user, who has an installation and no checkout.
if(TROUPE_SANITIZE)
  return()
endif()

set(prefix "${CMAKE_CURRENT_BINARY_DIR}/installed")
add_test(NAME tutorials-install
         COMMAND sh -c [[rm -rf "$2" && "$0" --install "$1" --prefix "$2"]]
                 "${CMAKE_COMMAND}" "${PROJECT_BINARY_DIR}" "${prefix}")
add_test(NAME tutorials-uninstall COMMAND "${CMAKE_COMMAND}" -E rm -rf "${prefix}")
set_tests_properties(tutorials-install PROPERTIES FIXTURES_SETUP installation)
set_tests_properties(tutorials-uninstall PROPERTIES FIXTURES_CLEANUP installation)

# The limit is past run_tutorial.py's own, so that it can stop what it has started.
function(troupe_new_user_test name)
  add_test(NAME ${name} COMMAND python3 ${ARGN})
  set_tests_properties(${name} PROPERTIES FIXTURES_REQUIRED installation TIMEOUT 1300)
endfunction()

set(runner "${CMAKE_CURRENT_SOURCE_DIR}/run_tutorial.py")
file(GLOB pages "${PROJECT_SOURCE_DIR}/docs/tutorials/*.md")
foreach(page IN LISTS pages)
  cmake_path(GET page STEM name)
  troupe_new_user_test(tutorial-${name} "${runner}" "${prefix}" "${page}")
endforeach()
troupe_new_user_test(tutorials-check "${CMAKE_CURRENT_SOURCE_DIR}/run_tutorial_test.py" "${prefix}")
troupe_new_user_test(installed-examples "${runner}" --in-copy-of-folder "${prefix}"
                     "${prefix}/${CMAKE_INSTALL_DOCDIR}/examples/README.md")
troupe_new_user_test(installed-links "${PROJECT_SOURCE_DIR}/scripts/check_docs.py" --installed "${prefix}")

add_test(NAME reference-synopsis COMMAND python3 "${CMAKE_CURRENT_SOURCE_DIR}/header_synopsis_test.py")
set_tests_properties(reference-synopsis PROPERTIES ENVIRONMENT "PYTHONPATH=${PROJECT_SOURCE_DIR}/scripts")
