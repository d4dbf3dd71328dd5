// Leaves a detached actor on a cluster, or calls it. It uses only what release 0.1.0 has.
//
//   ledger open OWNER BALANCE
//   ledger add AMOUNT            prints the owner, the new balance, and the actor's variable LEDGER_CURRENCY

#include <troupe/troupe.hpp>

#include <cstdlib>
#include <iostream>

class Ledger {
 public:
  Ledger(std::string owner, long balance) : owner_{std::move(owner)}, balance_{balance} {}

  std::string add(long amount) {
    balance_ += amount;
    const char* currency = std::getenv("LEDGER_CURRENCY");
    return owner_ + ' ' + std::to_string(balance_) + ' ' + (currency ? currency : "none");
  }

 private:
  std::string owner_;
  long balance_;
};

int main(int argc, char** argv) try {
  troupe::Registry code;
  code.add_actor<Ledger, std::string, long>("Ledger").add<&Ledger::add>("add");
  troupe::serve_if_worker(code, argc, argv);

  const std::vector<std::string> words{argv + 1, argv + argc};
  const troupe::Runtime runtime = troupe::start(code);
  if (words.at(0) == "open") {
    const auto ledger =
        runtime.spawn<Ledger>({.name = "ledger", .name_space = "bank", .detached = true, .restarts = 2},
                              words.at(1), std::stol(words.at(2)));
    std::cout << ledger.call<&Ledger::add>(0L).get() << '\n';
    return 0;
  }
  const auto ledger = runtime.find_actor<Ledger>("ledger", "bank");
  if (!ledger) throw troupe::NotFound{"there is no actor named ledger"};
  std::cout << ledger->call<&Ledger::add>(std::stol(words.at(1))).get() << '\n';
} catch (const std::exception& error) {
  std::cerr << "ledger: " << error.what() << '\n';
  return 1;
}
