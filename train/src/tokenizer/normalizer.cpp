#include "tokenizer/normalizer.hpp"

#include "tokenizer/pipeline.hpp"
#include "tokenizer/unicode.hpp"

namespace troupe::train {

Normalizer::Normalizer(const JsonField& field) {
  if (field.has("normalizers") && field["normalizers"].items().empty()) return;
  ExpansionLimit expansion_limit;
  for (const JsonField& stage : stages_of(field, "normalizers")) {
    const std::string& type = stage["type"].text();
    if (type == "NFC") {
      stages_.push_back({.kind = Kind::Nfc});
    } else if (type == "Prepend") {
      stages_.push_back({.kind = Kind::Prepend, .content = expansion_limit.admit(stage["prepend"])});
    } else if (type == "Replace") {
      stages_.push_back({Kind::Replace, read_replaced_text(stage), expansion_limit.admit(stage["content"])});
    } else {
      refuse_stage(stage, R"("NFC", "Prepend" and "Replace")");
    }
  }
}

std::string Normalizer::apply(std::string_view text, bool continues) const {
  std::string result{text};
  for (const Stage& stage : stages_) {
    if (stage.kind == Kind::Nfc) result = to_nfc(result);
    if (stage.kind == Kind::Prepend && !continues && !result.empty()) result.insert(0, stage.content);
    if (stage.kind == Kind::Replace) result = with_replaced(result, stage.pattern, stage.content);
  }
  return result;
}

}  // namespace troupe::train
