// A sharded, durable store of counts. It runs on the cluster in TROUPE_ADDRESS, or else keeps its state in
// ./kv-state.

#include <charconv>
#include <cstdlib>
#include <iostream>
#include <stdexcept>

#include "store.hpp"

namespace {

std::int64_t parse_amount(const std::string& text) {
  std::int64_t amount = 0;
  const char* end = text.data() + text.size();
  const auto [parsed_to, error] = std::from_chars(text.data() + (text.starts_with('+') ? 1 : 0), end, amount);
  if (error != std::errc{} || parsed_to != end)
    throw std::invalid_argument{"AMOUNT is '" + text + "'; it must be a whole number"};
  return amount;
}

int run(const Store& store, const std::vector<std::string>& words) {
  if (words.size() == 3 && words[0] == "add") {
    std::cout << store.add(words[1], parse_amount(words[2])).get() << '\n';
  } else if (words.size() == 2 && words[0] == "get") {
    const std::optional<std::int64_t> count = store.get(words[1]).get();
    std::cout << (count ? std::to_string(*count) : "none") << '\n';
  } else if (words.size() == 2 && words[0] == "erase") {
    std::cout << (store.erase(words[1]).get() ? "erased" : "none") << '\n';
  } else if (words.size() == 1 && words[0] == "total") {
    std::cout << store.total() << '\n';
  } else {
    std::cerr << "Usage: key_value add KEY AMOUNT | get KEY | erase KEY | total\n";
    return 2;
  }
  return 0;
}

}  // namespace

int main(int argc, char** argv) try {
  troupe::Registry code;
  register_shard(code);
  troupe::serve_if_worker(code, argc, argv);

  const char* address = std::getenv("TROUPE_ADDRESS");
  const bool joins = address != nullptr && *address != '\0';
  const troupe::Runtime runtime = troupe::start(code, {.state_folder = joins ? "" : "kv-state"});
  return run(Store{runtime}, {argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::cerr << "key_value: " << error.what() << '\n';
  return 1;
}
