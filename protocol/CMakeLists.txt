# What processes and system actors say to each other, who takes which message, and how it is encoded.
troupe_private_library(protocol src/demand.cpp src/environment.cpp src/frame.cpp src/retransmit_buffer.cpp)
target_link_libraries(troupe_protocol PUBLIC Troupe::errors PRIVATE troupe_system fmt::fmt)
