# The interfaces stand alone, so that the CUDA module can implement them without oneDNN.
troupe_library(compute_interface src/collective.cpp src/device.cpp src/kernels.cpp src/tensor.cpp)
target_link_libraries(troupe_compute_interface PUBLIC Troupe::errors)
