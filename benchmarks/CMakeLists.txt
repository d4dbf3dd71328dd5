add_executable(troupe-bench core.cpp main.cpp measure.cpp placement.cpp scale.cpp)
target_include_directories(troupe-bench PRIVATE ../runtime/src ../actors/src)
target_link_libraries(troupe-bench PRIVATE Troupe::troupe fmt::fmt)
set_target_properties(troupe-bench PROPERTIES UNITY_BUILD ON)
