troupe_test(limits
  SOURCES cap.cpp cluster_limits_test.cpp data_limits_test.cpp file_limits_test.cpp training_limits_test.cpp
          upload_limits_test.cpp
  LIBRARIES cluster_test_main troupe_internals Troupe::train troupe_job_files)
foreach(library IN ITEMS datasets train)
  target_include_directories(limits-test PRIVATE "${PROJECT_SOURCE_DIR}/${library}/src")
endforeach()
