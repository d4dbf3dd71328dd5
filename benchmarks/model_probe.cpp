// Answers one question about a Hugging Face model folder through the public API, for model_parity.py.
//
//   troupe-model-probe encode FOLDER     a JSON list of texts -> a JSON list of [ids, the ids decoded]
//   troupe-model-probe logits FOLDER     a JSON list of prompts -> each one's next logits, as raw floats

#include <troupe/train/generate.hpp>

#include <nlohmann/json.hpp>

#include <exception>
#include <iostream>
#include <string_view>

namespace {

void print_encodings(const troupe::train::Tokenizer& tokenizer, const std::vector<std::string>& texts) {
  nlohmann::json answers = nlohmann::json::array();
  for (const std::string& text : texts) {
    const std::vector<std::int32_t> ids = tokenizer.encode(text);
    answers.push_back({ids, tokenizer.decode(ids)});
  }
  std::cout << answers;
}

void print_logits(troupe::train::Generator& generator, const troupe::train::Generator::Batch& prompts) {
  for (const std::vector<float>& row : generator.next_logits(prompts)) {
    std::cout.write(reinterpret_cast<const char*>(row.data()),
                    static_cast<std::streamsize>(row.size() * sizeof(float)));
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view question = argc == 3 ? argv[1] : "";
  if (question != "encode" && question != "logits") {
    std::cerr << "usage: troupe-model-probe encode|logits FOLDER < INPUT.json\n";
    return 2;
  }
  troupe::train::Generator generator{argv[2]};
  const nlohmann::json input = nlohmann::json::parse(std::cin);
  if (question == "logits") {
    print_logits(generator, input);
  } else if (const auto& tokenizer = generator.tokenizer()) {
    print_encodings(*tokenizer, input);
  } else {
    std::cerr << argv[2] << " has no tokenizer.json\n";
    return 1;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
