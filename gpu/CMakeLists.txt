# Discovery and the version rules need no toolkit, and every program links them.
troupe_library(gpu
  src/discovery.cpp src/shared_library.cpp src/version.cpp src/version_rules.cpp src/visibility.cpp)
target_link_libraries(troupe_gpu PUBLIC Troupe::errors PRIVATE fmt::fmt ${CMAKE_DL_LIBS})
