# A call with a wrong argument must give one short error, in Troupe's words.
# Takes COMPILER, FLAGS and SOURCE, the file to write.
file(WRITE "${SOURCE}" [=[
#include <troupe/runtime/context.hpp>
int square(int x) { return x * x; }
void use(troupe::Context& context) { context.call<square>("three"); }
]=])
execute_process(COMMAND "${COMPILER}" -std=c++20 -fsyntax-only ${FLAGS} "${SOURCE}" ERROR_VARIABLE output)
string(REGEX MATCHALL "error:" errors "${output}")
string(REGEX MATCHALL "\n" lines "${output}")
list(LENGTH errors error_count)
list(LENGTH lines line_count)
if(NOT error_count EQUAL 1 OR line_count GREATER 12 OR NOT output MATCHES "troupe: an argument has the wrong type")
  message(FATAL_ERROR "Expected one short error, and got:\n${output}")
endif()
