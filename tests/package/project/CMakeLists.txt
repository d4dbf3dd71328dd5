# A user's project, built by ../use.sh against an installed Troupe.
cmake_minimum_required(VERSION 3.25)
project(Outside LANGUAGES CXX)

find_package(Troupe REQUIRED)

add_executable(first_program first_program.cpp)
target_link_libraries(first_program PRIVATE Troupe::troupe)

add_executable(trainer trainer.cpp)
target_link_libraries(trainer PRIVATE Troupe::datasets Troupe::train)
