# A mistake in a program must give one short error, in Troupe's words.
# Takes COMPILER, FLAGS and SOURCE, the file to write.
function(expect_error words most_lines program)
  file(WRITE "${SOURCE}" "#include <troupe/runtime/context.hpp>\n#include <troupe/runtime/registry.hpp>\n${program}\n")
  execute_process(COMMAND "${COMPILER}" -std=c++20 -fsyntax-only ${FLAGS} "${SOURCE}" ERROR_VARIABLE output)
  string(REGEX MATCHALL "error:" errors "${output}")
  string(REGEX MATCHALL "\n" lines "${output}")
  list(LENGTH errors error_count)
  list(LENGTH lines line_count)
  if(NOT error_count EQUAL 1 OR line_count GREATER most_lines OR NOT output MATCHES "troupe: ${words}")
    message(SEND_ERROR "Expected one short error, '${words}', and got:\n${output}")
  endif()
endfunction()

expect_error("an argument has the wrong type" 12 [=[
int square(int x) { return x * x; }
void use(troupe::Context& context) { context.call<square>("three"); }
]=])
expect_error("this type cannot be sent" 20 [=[
class Socket { public: explicit Socket(int number); private: int number_; };
int read_from(Socket socket);
void use(troupe::Registry& code, troupe::Context& context) {
  code.add<read_from>("read_from");
  context.call<read_from>(Socket{3}).get();
}
]=])
expect_error("this type cannot be sent" 24 [=[
struct Job { int id; std::function<void()> done; };
std::vector<Job> jobs();
void use(troupe::Registry& code) { code.add<jobs>("jobs"); }
]=])
expect_error("this method is not of the actor's class" 14 [=[
struct A {};
struct B { int method(); };
void use(troupe::Actor<A> actor) { actor.call<&B::method>().get(); }
]=])
expect_error("captures cannot be sent" 12 [=[
void use(troupe::Context& context, int y) { context.call([y](int x) { return x + y; }, 1); }
]=])
expect_error("list the exception's members" 12 [=[
struct Busy : troupe::Error { Busy(); char reason; };
void use(troupe::Registry& code) { code.add_exception<Busy>("Busy"); }
]=])
