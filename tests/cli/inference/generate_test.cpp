#include "cli/cluster/site.hpp"
#include "train/inference/tiny_chat_model.hpp"

#include <fmt/core.h>
#include <catch2/catch.hpp>

#include <cstdlib>

namespace troupe::cli {
namespace {

using Catch::Contains;

struct ModelSite : Site {
  [[nodiscard]] Words generating(const Words& flags) const {
    Words words{"generate", model, "--top-k", "3"};
    words.insert(words.end(), flags.begin(), flags.end());
    return words;
  }

  std::string model = testing::save_tiny_chat_model(folder / "model");
};

TEST_CASE_METHOD(ModelSite, "chat answers as generate --chat does, and remembers until it is reset") {
  const Ran asked =
      troupe(generating({"--max-tokens", "9", "--temperature", "0", "--chat", "--prompt", "Hi"}));
  CHECK(asked.errors.empty());
  CHECK_THAT(troupe(generating({"--prompt", "Hi"})).errors, Contains("add --chat"));

  const auto chat = [&](const std::string& lines) {
    const std::string command = fmt::format(
        "'{}' chat '{}' --max-tokens 9 --temperature 0 <'{}' >'{}' 2>'{}'", TROUPE_COMMAND, model,
        folder.write("said", lines).string(), (folder / "heard").string(), (folder / "told").string());
    CHECK(std::system(command.c_str()) == 0);  // NOLINT(cert-env33-c): it is a line for a shell.
    return read_file(folder / "heard");
  };
  CHECK(chat("Hi\r\n/reset\nHi\n/exit\nHi\n") == asked.output + asked.output);
  CHECK_THAT(chat("Hi\nHi\nHi\n"),
             Catch::StartsWith(asked.output) && !Catch::StartsWith(asked.output + asked.output));
  CHECK_THAT(read_file(folder / "told"), Contains("the oldest 2 messages are forgotten"));
}

TEST_CASE_METHOD(ModelSite,
                 "a file's run that is killed goes on from its journal, and ends with each row once",
                 "[BATCH-1]") {
  std::string rows = "id,prompt\n";
  for (int row = 0; row < 1100; ++row) rows += fmt::format("{0},Row {0}\n", row);
  const std::string input = folder.write("rows.csv", rows);
  const auto command = [&](const char* output) {
    return generating({"--max-tokens", "8", "--input", input, "--output", folder / output, "--resume"});
  };
  const Ran whole = troupe(command("whole.jsonl"));
  REQUIRE(whole.status == 0);
  CHECK_THAT(whole.errors, Contains("1100/1100"));

  for (const char* sign : {"run.json", "part-000000000.parquet"}) {
    const Background killed{*this, command("out.jsonl")};
    REQUIRE(eventually([&] { return exists(folder / "out.jsonl.progress" / sign) || killed.has_ended(); }));
  }
  const Ran last = troupe(command("out.jsonl"));
  CAPTURE(last.errors);
  REQUIRE(last.status == 0);
  CHECK((read_file(folder / "out.jsonl") == read_file(folder / "whole.jsonl")));
  CHECK(!exists(folder / "out.jsonl.progress"));
}

TEST_CASE_METHOD(ModelSite, "generate reads and writes a file with the options of troupe data") {
  const std::string input = folder.write("rows.csv", "price|prompt\n-1.50|a\nragged\n@home|b\n");
  const Ran ran = troupe(generating({"--max-tokens", "0", "--input", input, "--output", folder / "out.csv",
                                     "--delimiter", "|", "--as-text", "--skip-bad-rows", "--verbatim"}));
  CHECK_THAT(ran.errors, Contains("1 bad row(s) are left out"));
  CHECK_THAT(read_file(folder / "out.csv"), Contains("-1.50") && Contains("@home") && !Contains("'"));
  CHECK_THAT(troupe(generating({"--prompt", "a", "--as-text"})).errors, Contains("need --input"));
}

}  // namespace
}  // namespace troupe::cli
