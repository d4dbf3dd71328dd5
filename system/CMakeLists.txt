# Wrappers for the operating system's resources, OpenSSL and SQLite.
troupe_private_library(system
  src/bytes_text.cpp
  src/crypto.cpp
  src/disk_reserve.cpp
  src/kernel_files.cpp
  src/posix.cpp
  src/socket.cpp
  src/spawn.cpp
  src/sqlite.cpp
  src/tls_stream.cpp
  src/token_text.cpp)
target_link_libraries(troupe_system
  PUBLIC Troupe::errors Threads::Threads
  PRIVATE fmt::fmt OpenSSL::Crypto OpenSSL::SSL SQLite::SQLite3)

# Each is an object of its own, so that a program loads only the shared libraries that it uses.
set_source_files_properties(src/crypto.cpp src/sqlite.cpp src/tls_stream.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
