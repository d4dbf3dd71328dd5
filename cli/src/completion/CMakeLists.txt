foreach(shell IN ITEMS bash zsh fish)
  file(READ troupe.${shell} ${shell}_script)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS troupe.${shell})
endforeach()
configure_file(completion_scripts.hpp.in completion_scripts.hpp @ONLY)

add_library(troupe_completion STATIC completion.cpp)
target_include_directories(troupe_completion PUBLIC ..)
target_include_directories(troupe_completion SYSTEM PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(troupe_completion PRIVATE troupe_command)

install(FILES troupe.bash DESTINATION "${CMAKE_INSTALL_DATADIR}/bash-completion/completions" RENAME troupe)
install(FILES troupe.zsh DESTINATION "${CMAKE_INSTALL_DATADIR}/zsh/vendor-completions" RENAME _troupe)
install(FILES troupe.fish DESTINATION "${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d")
