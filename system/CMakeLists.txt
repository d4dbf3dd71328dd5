# Owners for the operating system's resources: descriptors, mappings, sockets and threads.
troupe_private_library(system src/bytes_text.cpp src/disk_reserve.cpp src/kernel_files.cpp src/posix.cpp src/tls_stream.cpp)
target_link_libraries(troupe_system PUBLIC Troupe::errors Threads::Threads PRIVATE fmt::fmt OpenSSL::SSL)

# An object of its own, so that only the programs that use it load libssl.
set_source_files_properties(src/tls_stream.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
