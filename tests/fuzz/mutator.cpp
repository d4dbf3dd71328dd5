// Changing bytes mostly breaks JSON, and then only its parser is tried. So for an input that begins with
// JSON, half of the mutations change one of its values and leave the syntax whole.

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* bytes, std::size_t size, std::size_t room);

namespace {

using Json = nlohmann::json;

std::string mutated(std::string text) {
  const std::size_t size = text.size();
  text.resize(size + 32);
  text.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(text.data()), size, text.size()));
  return text;
}

void change_a_value(Json& root, std::minstd_rand& random) {
  static const Json edges = Json::parse(R"([null, true, false, "", "..", [], {}, -1, 0, 1, 2, 3, 0.5, 1e-300,
    1e308, 16777216, 2147483647, 2147483648, 4294967296, 9223372036854775808, 18446744073709551615])");
  std::vector<Json*> values{&root};
  for (std::size_t at = 0; at < values.size(); ++at) {
    if (!values[at]->is_structured()) continue;
    for (Json& inner : *values[at]) values.push_back(&inner);
  }
  Json& value = *values[random() % values.size()];
  const Json other = *values[random() % values.size()];
  const auto choice = random() % 4;
  if (choice == 0) {
    value = edges[random() % edges.size()];
  } else if (choice == 1 || value.empty() || value.is_number() || value.is_boolean()) {
    value = other;
  } else if (value.is_string()) {
    value = mutated(value);
  } else if (const auto inner = std::next(value.begin(), static_cast<int>(random() % value.size()));
             choice == 2) {
    value.erase(inner);
  } else if (const Json copy = *inner; value.is_array()) {
    value.push_back(copy);
  } else {
    value[mutated(inner.key())] = copy;
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* bytes, std::size_t size, std::size_t room,
                                               unsigned seed) {
  std::minstd_rand random{seed};
  const std::string input{bytes, bytes + size};
  const std::size_t end = std::min(input.find('\0'), size);
  Json root =
      random() % 2 == 0 ? Json{} : Json::parse(input.substr(0, end), nullptr, /*allow_exceptions=*/false);
  if (root.is_structured()) {
    change_a_value(root, random);
    const std::string changed = root.dump(-1, ' ', false, Json::error_handler_t::replace) + input.substr(end);
    if (changed.size() <= room) return std::ranges::copy(changed, bytes).out - bytes;
  }
  return LLVMFuzzerMutate(bytes, size, room);
}
