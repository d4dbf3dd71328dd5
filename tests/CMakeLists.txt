find_package(Catch2 2 REQUIRED)
find_library(RAPIDCHECK_LIBRARY rapidcheck REQUIRED)

add_subdirectory(support)
add_subdirectory(runtime)
add_subdirectory(compute)
add_subdirectory(train)
add_subdirectory(gpu)
add_subdirectory(datasets)
