# Errors stand alone, so that compute and the CUDA module can use them without the rest.
troupe_library(errors src/error.cpp)
