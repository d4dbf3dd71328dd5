// Replays inputs/TARGET: the fuzzers' seeds, and each input with which they found a fault. A file's name
// begins with the outcome that is due, `accepted` or `refused`.

#include <troupe/datasets/files.hpp>
#include <troupe/runtime/error.hpp>

#include "targets.hpp"

#include <catch2/catch.hpp>

namespace troupe::fuzz {

TEST_CASE("each kept input is accepted or refused, as its name says") {
  using Target = std::pair<std::string, void (*)(std::string_view)>;
  const auto [name, target] =
      GENERATE(Target{"chat", chat}, Target{"config", config}, Target{"expression", expression},
               Target{"footer", footer}, Target{"frames", frames}, Target{"handshake", handshake},
               Target{"manifest", manifest}, Target{"model", model}, Target{"position", position},
               Target{"rows", rows}, Target{"safetensors", safetensors}, Target{"split", split},
               Target{"tokenizer", tokenizer});
  for (const std::filesystem::path file : datasets::list_files({FUZZ_INPUTS "/" + name})) {
    CAPTURE(file);
    const std::string input = datasets::InputFile{file}.read_some(0, SIZE_MAX);
    if (file.filename().string().starts_with("accepted")) {
      CHECK_NOTHROW(target(input));
    } else {
      CHECK_THROWS_AS(target(input), Error);
    }
  }
}

}  // namespace troupe::fuzz
