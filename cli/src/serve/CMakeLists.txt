add_library(troupe_openai STATIC openai_request.cpp openai_response.cpp)
target_link_libraries(troupe_openai PUBLIC Troupe::trainer fmt::fmt nlohmann_json::nlohmann_json)

troupe_program(serve main.cpp model_api.cpp serve_metrics.cpp)
target_link_libraries(troupe_serve_program PRIVATE troupe_http troupe_model_commands troupe_openai)
troupe_optimize_for_compile_time(troupe_openai troupe_serve_program)
