# Owners for the operating system's resources: descriptors, mappings, sockets and threads.
troupe_private_library(system src/disk_reserve.cpp src/kernel_files.cpp src/posix.cpp)
target_link_libraries(troupe_system PUBLIC Troupe::errors Threads::Threads)
