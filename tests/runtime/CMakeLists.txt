troupe_test(runtime SOURCES error_test.cpp LIBRARIES test_main Troupe::errors)
