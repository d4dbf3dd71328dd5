#include <troupe/datasets/files.hpp>
#include <troupe/train/train.hpp>

#include "files/json.hpp"
#include "support/cluster.hpp"
#include "support/scratch_folder.hpp"
#include "train/inference/tiny_chat_model.hpp"

#include <catch2/catch.hpp>

#include <sstream>

namespace troupe::train {
namespace {

using Catch::Contains;

struct BatchSite {
  static std::vector<Json> rows_of(const datasets::Dataset& dataset) {
    std::vector<Json> rows;
    for (const datasets::Batch& batch : dataset.batches()) {
      std::istringstream lines{datasets::to_json_lines(batch)};
      for (std::string line; std::getline(lines, line);) rows.push_back(Json::parse(line));
    }
    return rows;
  }

  [[nodiscard]] std::vector<Json> rows_in(std::string_view name) const {
    return rows_of(datasets::Dataset::read(runtime, {folder / name}));
  }

  FileProgress complete(std::string_view input, std::string_view output) {
    options.on_notice = [this](const std::string& sentence) { notices += sentence + "\n"; };
    return complete_file(runtime, model, folder / input, folder / output, options);
  }

  [[nodiscard]] std::string text_for(GenerationRequest request, std::uint64_t row) const {
    request.seed += row;
    return Generator{model}.complete({request}).at(0).text;
  }

  testing::ScratchFolder folder;
  InferenceModel model{testing::save_tiny_chat_model(folder / "model")};
  Runtime runtime = testing::start_cluster();
  FileCompletionOptions options{.completion = {.settings = {.max_tokens = 6, .top_k = 3}}};
  std::string notices;
};

TEST_CASE_METHOD(BatchSite, "rows keep their order and columns, and one that is too long costs no other") {
  folder.write("rows.jsonl", R"({"id": 7, "prompt": "007"}
{"id": 8, "prompt": ")" + std::string(200, 'x') +
                                 R"("}
{"id": 9, "messages": [{"role": "user", "content": "Hi"}]}
{"id": 10}
)");
  options.completion.pool.engine.most_requests = 0;
  CHECK_THROWS_AS(complete("rows.jsonl", "out.parquet"), InvalidArgument);
  folder.write("out.parquet.progress/.troupe-partial-abc/part", "as a kill leaves it");
  options.completion.pool = {.replicas = 2};
  const FileProgress done = complete("rows.jsonl", "out.parquet");
  CHECK((done.rows == 4 && done.finished == 4 && done.skipped == 2));
  CHECK_THAT(notices, Contains("rows.jsonl, row 2 is skipped: the prompt has 200 tokens") &&
                          Contains("row 4 is skipped: it has no prompt") && Contains("--chat"));
  std::vector<Json> expected = rows_in("rows.jsonl");
  const GenerationRequest& settings = options.completion.settings;
  expected.at(0)["completion"] = text_for(model.continue_text("007", settings), 0);
  expected.at(2)["completion"] = text_for(model.answer_user("Hi", settings), 2);
  expected.at(1)["completion"] = expected.at(3)["completion"] = nullptr;
  CHECK(rows_in("out.parquet") == expected);
  CHECK(!exists(folder / "out.parquet.progress"));

  CHECK_THROWS_WITH(complete("rows.jsonl", "out.parquet"), Contains("already exists"));
  CHECK_THROWS_WITH(complete("out.parquet", "again.csv"), Contains(R"(a column "completion" already)"));
  options.resume = true;
  CHECK(complete("rows.jsonl", "out.parquet").tokens == 0);
  folder.write("many/rows.csv", "prompt\nWhy?\n");
  CHECK_THROWS_WITH(complete("many", "many/out.csv"), Contains("would become a part of the input"));
  CHECK(!exists(folder / "many/out.csv.progress"));
  folder.write("other.csv", "question\nWhy?\n");
  CHECK_THROWS_WITH(complete("other.csv", "other.jsonl"), Contains("the columns are: question"));
}

TEST_CASE_METHOD(BatchSite, "a run that is stopped again and again ends as an unbroken one", "[BATCH-1]") {
  std::string rows = "prompt\n";
  for (int row = 0; row < 1300; ++row) rows += "0" + std::to_string(row) + "\n";
  folder.write("rows.csv", rows);
  const std::uint64_t all_tokens = complete("rows.csv", "whole.jsonl").tokens;
  CHECK(rows_in("whole.jsonl").at(1299).at("prompt") == "01299");

  options.resume = true;
  FileProgress seen;
  options.on_progress = [&](const FileProgress& progress) { seen = progress; };
  std::uint64_t tokens_seen = 0;
  for (const std::uint64_t rows_done : {100, 500, 1100}) {
    options.stop_requested = [&] { return seen.finished >= rows_done; };
    CHECK_THROWS_AS(complete("rows.csv", "out.jsonl"), Cancelled);
    CHECK(!exists(folder / "out.jsonl"));
    tokens_seen += std::exchange(seen, {}).tokens;
    // As a kill in the middle of a write leaves it.
    std::ofstream{folder / "out.jsonl.progress/part-000000001.jsonl", std::ios::app} << R"({"row": 3, "tok)";
  }
  options.stop_requested = {};

  options.completion.settings.seed = 2;
  CHECK_THROWS_WITH(complete("rows.csv", "out.jsonl"),
                    Contains("cannot resume: the seed is not what it was"));
  options.completion.settings.seed = 1;
  folder.write("changed.csv", rows + "more\n");
  CHECK_THROWS_WITH(complete("changed.csv", "out.jsonl"), Contains("the input is not what it was"));
  options.resume = false;
  CHECK_THROWS_WITH(complete("rows.csv", "out.jsonl"), Contains("go on with --resume"));

  options.resume = true;
  CHECK(tokens_seen + complete("rows.csv", "out.jsonl").tokens <= all_tokens);
  CHECK((rows_in("out.jsonl") == rows_in("whole.jsonl")));
}

TEST_CASE_METHOD(BatchSite, "the dataset operator adds a column, which is null where it cannot") {
  folder.write("rows.csv", "id,prompt\n1,one\n2," + std::string(200, 'x') + "\n3,three\n");
  const CompletionOptions greedy{.settings = {.max_tokens = 6, .temperature = 0},
                                 .chat = true,
                                 .column = "answer",
                                 .pool = {.replicas = 2}};
  const std::vector<Json> rows =
      rows_of(with_completions(datasets::Dataset::read(runtime, {folder / "rows.csv"}), model, greedy));
  REQUIRE(rows.size() == 3);
  CHECK(rows[0].at("answer") == text_for(model.answer_user("one", greedy.settings), 0));
  CHECK(rows[1].at("answer").is_null());
  CHECK(rows[2].at("answer") == text_for(model.answer_user("three", greedy.settings), 0));
}

}  // namespace
}  // namespace troupe::train
