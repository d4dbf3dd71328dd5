// From files to token ids, on a cluster.

#include "data/corpus.hpp"

#include <troupe/datasets/datasets.hpp>
#include <troupe/train/train.hpp>

#include "config/config_rules.hpp"
#include "support/cluster.hpp"
#include "support/scratch_folder.hpp"
#include "train/text/chat_model.hpp"

#include <catch2/catch.hpp>

namespace troupe::train {
namespace {

using Catch::Contains;
using Ids = std::vector<std::int32_t>;

std::string sample(const std::string& name) { return SAMPLE_ROWS "/" + name; }

std::string turn(const std::string& role, const std::string& text) {
  return "<|im_start|>" + role + "\n" + text + "<|im_end|>\n";
}

std::string answer(const std::string& text) { return "<|im_start|>assistant\n«" + text + "<|im_end|>»"; }

/// A model with a ChatML template, and a config that names no chat format.
struct CorpusFixture {
  CorpusFixture() { model.set_template(chatml_template); }

  /// Reads twice, as a run does after a restart.
  Samples read(const std::string& file) {
    notices.clear();
    data.train = {file};
    const Corpus corpus{runtime, data, model.files, RunFolder{folder / "out"},
                        [&](const std::string& sentence) { notices += sentence + "\n"; }};
    std::ignore = corpus.read_train({});
    Samples samples = corpus.read_train({});
    CHECK(corpus.has_conversations() == samples.are_examples());
    return samples;
  }

  Ids first_row(const std::string& file) {
    ExampleReader reader{read(file).examples};
    const std::span<const std::int32_t> row = reader.row(0);
    return {row.begin(), row.end()};
  }

  std::string first_text(const std::string& file) {
    EncodedChat chat;
    for (const std::int32_t token : first_row(file)) {
      chat.tokens.push_back(token < 0 ? ~token : token);
      chat.in_answer.push_back(token >= 0);
    }
    return marked(Tokenizer{model.files.tokenizer(), "tokenizer.json"}, chat);
  }

  std::string rows(std::string_view content) { return folder.write("rows.jsonl", content); }

  Runtime runtime = testing::start_cluster();
  testing::ScratchFolder folder;
  ChatModel model{special_tokens_of(ChatFormat::ChatMl)};
  DataConfig data;
  std::string notices;
};

TEST_CASE_METHOD(CorpusFixture, "each form of row is trained on, in the format of the model's template") {
  const std::string weather = turn("user", "Weather?");
  CHECK(first_text(sample("sharegpt.jsonl")) == turn("user", "Hi") + answer("Hello"));
  CHECK(notices == "The rows are conversations, and the model's chat template has the format \"chatml\"\n");
  CHECK(first_text(sample("alpaca.jsonl")) == turn("user", "Add\n\n2 2") + answer("4"));
  CHECK(first_text(sample("alpaca.json")) == turn("user", "Add\n\n2 2") + answer("4"));
  CHECK(read(sample("alpaca.json")).examples.counts.rows == 2);
  CHECK(first_text(sample("parts.jsonl")) == weather + answer("Sunny"));
  CHECK(first_text(sample("developer.jsonl")) == turn("system", "x") + weather + answer("Sunny"));
  CHECK(first_text(sample("tool.jsonl")) ==
        weather + answer("<tool_call>\n{\"name\": \"w\", \"arguments\": {}}\n</tool_call>") + "\n" +
            turn("tool", "sun") + answer("Sunny"));
  CHECK(std::ranges::count(first_row(sample("special.jsonl")), ~257) == 1);
  CHECK(first_text(rows(R"({"instruction": "c", "input": "", "output": "d", "history": [["a", "b"]]})")) ==
        turn("user", "a") + answer("b") + "\n" + turn("user", "c") + answer("d"));
}

TEST_CASE_METHOD(CorpusFixture, "a tools column is trained on where the model's template lists tools") {
  CHECK_THAT(first_text(sample("toolscol.jsonl")), !Contains("function"));
  CHECK_THAT(notices, Contains(R"(the column "tools" is not trained on)"));

  ChatStyle qwen = basic_style(ChatFormat::Qwen3);
  qwen.before_tools = "Use:\n<tools>";
  qwen.after_tools = "\n</tools><|im_end|>\n";
  model.set_template(qwen.jinja_template());
  CHECK(first_text(sample("toolscol.jsonl")) ==
        turn("system", "Use:\n<tools>\n{\"type\": \"function\", \"function\": {\"name\": \"w\"}}\n</tools>") +
            turn("user", "Weather?") + answer("<think>\n\n</think>\n\nSunny"));
  CHECK_THAT(notices, Contains(R"("qwen3")") && !Contains("not trained on"));
  data.chat_format = ChatFormat::ChatMl;
  read(sample("parts.jsonl"));
  CHECK_THAT(notices, Contains(R"(although the model's chat template has the format "qwen3")"));
}

TEST_CASE_METHOD(CorpusFixture, "what rows hold and is not trained on is named, once") {
  data.chat_format = ChatFormat::ChatMl;
  const std::string named =
      R"({"prompt": "q", "messages": [{"role": "assistant", "content": "a", "name": "Al"}]})";
  const std::string file = rows(R"({"id": 1, "prompt": "q", "completion": "a"})"
                                "\n" +
                                named + "\n" + named);
  read(file);
  CHECK(notices ==
        "data.train: the columns \"id\", \"prompt\" are not trained on\n"
        "data.train: the key \"name\" of a message is not trained on (first in " +
            file + ", row 2)\n");
}

TEST_CASE_METHOD(CorpusFixture, "a text column stays running text, and conversations beside it are named") {
  data.sequence_length = 2;
  CHECK(read(rows(R"({"text": "abc", "prompt": "q", "completion": "a"})")).text.size() == 4);
  CHECK_THAT(notices, Contains(R"(only the column "text" is trained on)"));
}

TEST_CASE_METHOD(CorpusFixture, "data.columns names a file's own columns") {
  const std::string config = folder.write("run.toml", R"(
      model.from = "model"
      run.steps = 1
      data.train = "rows"
      [data.columns]
      prompt = "Input"
      completion = "reply")");
  data = read_config(config).data;
  const std::string file = folder.write("a.csv", "input,reply,prompt,messages\nq,a,other,x\n");
  CHECK(first_text(file) == turn("user", "q") + answer("a"));
  CHECK_THAT(notices, Contains(R"(the columns "messages", "prompt" are not trained on)"));

  data = read_config(config, {R"(data.columns={prompt = "reply", completion = "input"})"}).data;
  CHECK(first_text(file) == turn("user", "a") + answer("q"));
  data.columns["system"] = "persona";
  CHECK_THROWS_WITH(read(file), Contains(R"(has no column "persona", which data.columns names for system)"));
  CHECK_THROWS_WITH(check_data({.columns = {{"question", "prompt"}}}),
                    Contains("data.columns has the key question"));
  CHECK_THROWS_WITH(read_config(config, {"data.columns=question"}), Contains("it must be a table"));
}

TEST_CASE_METHOD(CorpusFixture, "rows of token ids need no tokenizer, and their labels and masks count") {
  model.files =
      ModelFiles::describe({.layers = 1, .heads = 1, .width = 8, .context = 512, .vocabulary = 49152});
  const Ids whole = first_row(sample("pretok.jsonl"));
  CHECK(Ids(whole.begin(), whole.begin() + 3) == Ids{5345, 32062, 42});
  CHECK(model.files.tokenizer().empty());
  CHECK(
      first_row(rows(
          R"({"input_ids": [0, 5, 6, 7, 0], "labels": [0, -100, 6, 7, 0], "attention_mask": [0, 1, 1, 1, 0]})")) ==
      Ids{~5, 6, 7});
  CHECK(first_row(rows(R"({"input_ids": [4], "labels": [-100]})"
                       "\n"
                       R"({"input_ids": [5, 6, 7], "completion_mask": [0, 0, 1]})")) == Ids{~5, ~6, 7});
  CHECK_THAT(notices, Contains("no token has a loss is left out"));
  CHECK_THROWS_WITH(read(rows(R"({"input_ids": [5, 6], "labels": [6, 7]})")),
                    Contains(R"(row 1: entry 1 of "labels" is 6)"));
  CHECK_THROWS_WITH(read(rows(R"({"input_ids": [5, 6], "labels": [5]})")),
                    Contains(R"("labels" has 1 entries)"));
  CHECK_THROWS_WITH(read(rows(R"({"input_ids": [5, 0.5]})")), Contains("must be a whole number"));
  CHECK_THROWS_WITH(read(rows(R"({"input_ids": [5, -1]})")), Contains("token -1 is outside"));
}

TEST_CASE_METHOD(CorpusFixture, "token files are read at the width of their header or of data.token_type") {
  model.files.shape.vocabulary = 65536;
  data.sequence_length = 8;
  CHECK(read(sample("llmc.bin")).tokens() == 6087);
  CHECK_THROWS_WITH(read(sample("uint32.bin")), Contains("set data.token_type"));
  data.token_type = TokenType::Uint32;
  CHECK(read(sample("uint32.bin")).tokens() == 180);
  CHECK_THROWS_WITH(read(sample("parts.jsonl")), Contains("data.token_type is given, but no file"));
}

TEST_CASE_METHOD(CorpusFixture, "a byte that the vocabulary lacks is dropped, with one warning") {
  Json tokenizer = Json::parse(model.files.tokenizer());
  tokenizer["model"]["vocab"].erase("Ą");  // Byte 4.
  model.files.texts["tokenizer.json"] = tokenizer.dump();
  CHECK(first_text(rows(R"({"prompt": "ab\u0004cd", "completion": "\u0004e"})")) ==
        turn("user", "abcd") + answer("e"));
  CHECK_THAT(notices, Contains("no token for the byte 0x04"));
  CHECK(std::ranges::count(notices, '\n') == 2);

  data.sequence_length = 2;
  CHECK(read(folder.write("a.txt",
                          "ab\x04"
                          "cd"))
            .tokens() == 4);
  CHECK_THAT(notices, Contains("no token for the byte 0x04"));
  CHECK(std::ranges::count(notices, '\n') == 1);
}

TEST_CASE_METHOD(CorpusFixture,
                 "SentencePiece puts a space before a file, and not before each of its blocks") {
  model.files.set_tokenizer(
      R"({"normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"},
      {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
      "model": {"unk_token": "?", "vocab": {"?": 0, "▁": 1, "a": 2, "▁a": 3}, "merges": ["▁ a"]}})");
  constexpr std::size_t words = 1'100'000;
  std::string text = "a";
  for (std::size_t word = 1; word < words; ++word) text += " a";
  const Samples samples = read(folder.write("a.txt", text));
  CHECK(samples.text.blocks.size() == 2);
  CHECK(samples.tokens() == words);
}

}  // namespace
}  // namespace troupe::train

void troupe::testing::register_code(Registry& code) { train::add_trainer_to(code); }
