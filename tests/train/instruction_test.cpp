#include <troupe/datasets/datasets.hpp>
#include <troupe/train/train.hpp>

#include "files/hugging_face.hpp"
#include "support/cluster.hpp"
#include "support/scratch_folder.hpp"
#include "train/tiny_run.hpp"

#include <catch2/catch.hpp>

namespace troupe::train {
namespace {

using Catch::Contains;

// "User: " and "\nAssistant:" are 17 tokens, and an answer has two more than its letters.
constexpr std::string_view five_rows = R"({"prompt": "a", "completion": "b"}
{"prompt": "long question", "completion": "a much longer answer"}
{"prompt": "12", "completion": 3}
{"prompt": "é", "completion": "yes"}
{"prompt": "last", "completion": "one"}
)";

struct TuningJob {
  TuningJob() {
    const ModelShape shape{.layers = 1, .heads = 2, .width = 8, .context = 64, .vocabulary = 256};
    save_model(folder / "start", ModelFiles::describe(shape), testing::tiny_weights());
    config = {.model = {.from = folder / "start"},
              .data = {.train = {folder.write("rows.jsonl", five_rows)},
                       .shuffle = false,
                       .chat_format = ChatFormat::Plain},
              .optimizer = {.learning_rate = 0.01, .schedule = Schedule::Constant},
              .run = {.steps = 1, .batch = 5}};
  }

  /// In a new folder, unless resuming.
  std::vector<Metrics> train(bool resume = false) {
    if (!resume) config.run.output = folder / ("out-" + std::to_string(++runs));
    std::vector<Metrics> steps;
    run(runtime, config,
        {.resume = resume,
         .on_step = [&](const Metrics& metrics) { steps.push_back(metrics); },
         .on_notice = [&](const std::string& sentence) { notices += sentence + "\n"; }});
    return steps;
  }

  [[nodiscard]] std::string weights() const {
    return datasets::InputFile{config.run.output + "/model/model.safetensors"}.read_some(0, SIZE_MAX);
  }

  Runtime runtime = testing::start_cluster();
  testing::ScratchFolder folder;
  Config config;
  int runs = 0;
  std::string notices;
};

TEST_CASE_METHOD(TuningJob, "the loss is the mean over the global batch's answer tokens",
                 "[instruction][ENGINE-1]") {
  config.run.steps = 3;
  const std::vector<Metrics> alone = train();
  CHECK(alone[0].at("answer_tokens") == 3 + 22 + 3 + 5 + 5);

  config.run.workers = 3;
  config.run.zero_stage = 3;
  config.run.micro_batch = 1;
  const std::vector<Metrics> shared = train();
  for (std::size_t step = 0; step < 3; ++step) {
    CHECK(shared.at(step).at("loss") == Approx(alone[step].at("loss")).epsilon(1e-5));
    CHECK(shared.at(step).at("grad_norm") == Approx(alone[step].at("grad_norm")).epsilon(1e-4));
  }

  config.optimizer.learning_rate = 0;
  config.run = {.batch = 1, .epochs = 1};
  config.data.validation = config.data.train;
  const std::vector<Metrics> rows = train();
  REQUIRE(rows.size() == 5);
  double sum = 0;
  for (const Metrics& row : rows) sum += row.at("loss") * row.at("answer_tokens");
  CHECK(sum / 38 == Approx(alone[0].at("loss")).epsilon(1e-5));
  CHECK(rows.back().at("validation_loss") == Approx(alone[0].at("loss")).epsilon(1e-5));
}

TEST_CASE_METHOD(TuningJob, "either form of row gives the same loss in every format", "[instruction]") {
  const std::string messages = folder.write(
      "messages.jsonl",
      R"({"messages": [{"role": "user", "content": "007"}, {"role": "assistant", "content": "1,50"}]})");
  config.data.train = {messages};
  const double expected = train()[0].at("loss");
  const datasets::Dataset rows = datasets::Dataset::read(runtime, {messages});
  rows.write(folder / "messages.parquet");
  rows.write(folder / "messages.csv");
  folder.write("pair.csv", "Prompt;Completion\r\n007;1,50\r\n");
  for (const char* name : {"messages.parquet", "messages.csv", "pair.csv"}) {
    CAPTURE(name);
    config.data.train = {folder / name};
    CHECK(train()[0].at("loss") == expected);
  }
}

TEST_CASE_METHOD(TuningJob, "a tuned model is tuned further in the format of its own template",
                 "[instruction]") {
  config.optimizer.learning_rate = 0;
  const double asked = train()[0].at("loss");
  config.model.from = config.run.output + "/model";
  config.data.chat_format.reset();
  CHECK(train()[0].at("loss") == asked);
  CHECK_THAT(notices, Contains(R"(the model's chat template has the format "plain")"));
}

TEST_CASE_METHOD(TuningJob, "a system column is the first message", "[instruction]") {
  config.data.train = {folder.write("column.jsonl", R"({"system": "s", "prompt": "a", "completion": "b"})")};
  const double from_column = train()[0].at("loss");
  config.data.train = {folder.write(
      "list.jsonl", R"({"completion": "b", "prompt": )"
                    R"([{"role": "system", "content": "s"}, {"role": "user", "content": "a"}]})")};
  CHECK(train()[0].at("loss") == from_column);
}

TEST_CASE_METHOD(TuningJob, "a resume may add longer validation rows, but not change the limit",
                 "[instruction]") {
  config.data.shuffle = true;
  config.run = {.steps = 2, .batch = 2};
  const double second = train()[1].at("loss");
  config.run.steps = 1;
  train();
  config.run.steps = 2;
  config.data.sequence_length = 60;
  CHECK_THROWS_WITH(train(true), Contains("data.sequence_length is 60, but was 64"));
  config.data.sequence_length = 64;
  config.data.validation = {folder.write("long.csv", "prompt,completion\na," + std::string(42, 'b'))};
  CHECK(train(true).at(0).at("loss") == second);
}

TEST_CASE_METHOD(TuningJob, "truncated rows are counted", "[instruction]") {
  config.data.sequence_length = 22;
  config.run.batch = 4;
  CHECK(train()[0].at("answer_tokens") == 3 + 3 + 4 + 2);
  CHECK_THAT(
      notices,
      Contains("data.train: 3 of 5 rows are truncated to the data.sequence_length of 22, and 1 of those"));
  config.data.sequence_length = 17;
  CHECK_THROWS_WITH(train(), Contains("none of the 5 rows has an answer"));
}

TEST_CASE_METHOD(TuningJob, "a bad row is named", "[instruction]") {
  const std::vector<std::pair<std::string, std::string>> faults{
      {R"({"prompt": "a"})", R"("completion" is missing or empty)"},
      {R"({"text": "a"})", R"(it has neither "messages" nor "prompt")"},
      {R"({"prompt": "a", "completion": [{"from": "human", "value": "b"}]})",
       R"("completion" must be one message from the assistant)"},
      {R"({"messages": [{"role": "assistant", "content": "", "tool_calls": [{"id": "a"}]}]})",
       R"(message 1 of "messages" has a tool call without a "name")"},
      {R"({"messages": [{"role": "assistant", "content": "a", "weight": 0.5}]})",
       R"(message 1 of "messages" has the "weight" 0.5)"},
      {R"({"messages": "hello"})", R"("messages" must be a list)"},
      {R"({"messages": [{"role": "user", "content": "a"}]})", R"("messages" has none from the assistant)"},
      {R"({"messages": [{"role": "bot", "content": "a"}]})", R"(message 1 of "messages" has the role "bot")"},
      {R"({"messages": [{"role": "assistant"}]})", R"(message 1 of "messages" has no "content")"}};
  for (const auto& [row, fault] : faults) {
    config.data.train = {folder.write("bad.jsonl", std::string{five_rows} + row)};
    CHECK_THROWS_WITH(train(), Contains("bad.jsonl, row 6: " + fault));
    CHECK(!std::filesystem::exists(config.run.output));
  }
}

TEST_CASE_METHOD(TuningJob, "epochs of rows or of text resume bit for bit", "[instruction][ORDER-1]") {
  if (GENERATE(false, true)) {
    config.data = {.train = {folder.write("five.txt", "Five sequences here..")}, .sequence_length = 4};
  }
  config.data.shuffle = true;
  config.run = {.batch = 2, .workers = 2, .epochs = 3};
  CHECK(train().size() == 8);
  const std::string unbroken = weights();
  config.run.epochs = 1;
  CHECK(train().size() == 3);
  config.run.epochs = 3;
  CHECK(train(true).size() == 5);
  CHECK((weights() == unbroken));
  CHECK(train(true).empty());
}

}  // namespace
}  // namespace troupe::train
