// Replays inputs/TARGET: the fuzzers' seeds, and each input with which they found a fault. A file's name
// begins with the outcome that is due, `accepted` or `refused`.

#include <troupe/datasets/files.hpp>
#include <troupe/runtime/error.hpp>

#include "targets.hpp"

#include <catch2/catch.hpp>

#include <map>

namespace troupe::fuzz {

TEST_CASE("each kept input is accepted or refused, as its name says") {
  const std::map<std::string, void (*)(std::string_view)> targets{{"cgroups", cgroups},
                                                                  {"chat", chat},
                                                                  {"cluster", cluster},
                                                                  {"config", config},
                                                                  {"expression", expression},
                                                                  {"footer", footer},
                                                                  {"frames", frames},
                                                                  {"handshake", handshake},
                                                                  {"https", https},
                                                                  {"jinja", jinja},
                                                                  {"manifest", manifest},
                                                                  {"model", model},
                                                                  {"names", names},
                                                                  {"openai", openai},
                                                                  {"position", position},
                                                                  {"progress", progress},
                                                                  {"rewards", rewards},
                                                                  {"rows", rows},
                                                                  {"safetensors", safetensors},
                                                                  {"schema", schema},
                                                                  {"split", split},
                                                                  {"tokenizer", tokenizer},
                                                                  {"tokens", tokens}};
  for (const std::filesystem::path file : datasets::list_files({FUZZ_INPUTS})) {
    const auto target = targets.at(file.parent_path().filename());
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
