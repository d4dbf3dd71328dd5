// The program from the README: a task whose result goes to an actor.

#include <troupe/troupe.hpp>

#include <iostream>

int square(int x) { return x * x; }

struct Counter {
  int total = 0;
  int add(int amount) { return total += amount; }
};

int main(int argc, char** argv) {
  troupe::Registry code;
  code.add<square>("square");
  code.add_actor<Counter>("Counter").add<&Counter::add>("add");
  troupe::serve_if_worker(code, argc, argv);

  troupe::Runtime runtime = troupe::start(code);
  troupe::Future<int> nine = runtime.call<square>(3);
  auto counter = runtime.spawn<Counter>();
  std::cout << counter.call<&Counter::add>(nine).get() << '\n';
}
