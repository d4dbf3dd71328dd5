find_package(Catch2 2 REQUIRED)
find_library(RAPIDCHECK_LIBRARY rapidcheck REQUIRED)

# Most tests spend their time in Troupe's libraries or waiting, and they compile far sooner unoptimised.
add_compile_options(-O0)

# Line tables, for the stack in the report of a crash.
add_compile_options($<$<CONFIG:Release>:-g1>)

# For tests of the runtime's and the system actors' private parts.
add_library(troupe_internals INTERFACE)
target_include_directories(troupe_internals INTERFACE ../runtime/src ../actors/src)
target_link_libraries(troupe_internals INTERFACE Troupe::troupe troupe_hosting)

add_subdirectory(support)
add_subdirectory(runtime)
add_subdirectory(actors)
add_subdirectory(services)
add_subdirectory(embedding)
add_subdirectory(simulation)
add_subdirectory(threads)
add_subdirectory(package)
add_subdirectory(tutorials)
add_subdirectory(released)
add_subdirectory(compute)
add_subdirectory(train)
add_subdirectory(gpu)
add_subdirectory(datasets)
add_subdirectory(cli)
add_subdirectory(object_store)
add_subdirectory(fuzz)
add_subdirectory(chaos)
add_subdirectory(limits)
