// Arrow's CSV writer quotes all text or none, and takes no nested values.

#include "formats/paths.hpp"
#include "formats/render.hpp"
#include "formats/writer.hpp"
#include "types.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace troupe::datasets {
namespace {

bool would_run_as_formula(std::string_view text) {
  if (text.empty() || std::string_view{"=+-@\t\r"}.find(text[0]) == std::string_view::npos) return false;
  const bool is_signed = text[0] == '+' || text[0] == '-';
  return !is_signed || text.find_first_not_of("0123456789.,", 1) != std::string_view::npos;
}

/// Any delimiter is quoted, so that no reader can mistake which one the file has.
bool needs_quotes(std::string_view text) {
  return text.empty() || text.front() == ' ' || std::ranges::any_of(text, [](char letter) {
           return letter == ',' || letter == ';' || letter == '|' || letter == '"' || letter == '\t' ||
                  letter == '\n' || letter == '\r';
         });
}

class CsvEncoder final : public Encoder {
 public:
  CsvEncoder(Destination destination, const Schema& schema, const WriteOptions& options)
      : destination_{std::move(destination)},
        delimiter_{options.format == Format::Tsv ? '\t' : ','},
        verbatim_{options.verbatim} {
    warn_of_bytes(*schema);
    std::string header;
    for (const Field& field : schema->fields()) {
      const std::string& name = field->name();
      append_text(header, name);
      header += delimiter_;
      if (name.empty() || trimmed(name) != name || name.find('\r') != std::string::npos)
        warnings.insert(fmt::format("reading CSV or TSV will not keep the column name {}", to_json(name)));
      if (is_structured(*field->type())) {
        warnings.insert(fmt::format("the column {} was written as JSON text; --type {}=json reads it back",
                                    to_json(name), name));
      }
    }
    if (header.empty()) return;
    header.back() = '\n';
    must(destination_.stream->Write(header), destination_.path);
  }

  void write(const Batch& batch) override {
    std::vector<std::pair<std::shared_ptr<arrow::StringArray>, bool>> columns;
    columns.reserve(batch->num_columns());
    for (const Column& column : batch->columns()) {
      const bool is_number = arrow::is_numeric(column->type_id()) || arrow::is_decimal(column->type_id());
      const Column text =
          to_text(is_structured(*column->type()) ? to_json_column(column, SpellNulls::No) : column);
      columns.emplace_back(std::static_pointer_cast<arrow::StringArray>(text), is_number);
    }
    std::string lines;
    bool any_blank = false;
    for (std::int64_t row = 0; row < batch->num_rows() && !columns.empty(); ++row) {
      bool blank = true;
      for (const auto& [cells, is_number] : columns) {
        if (cells->IsValid(row) && is_number) lines += cells->GetView(row);
        if (cells->IsValid(row) && !is_number) append_text(lines, cells->GetView(row));
        blank = blank && (cells->IsNull(row) || trimmed(cells->GetView(row)).empty());
        lines += delimiter_;
      }
      any_blank = any_blank || blank;
      lines.back() = '\n';
    }
    if (any_blank) {
      warnings.insert(
          "rows without any value, or with blanks alone, were written, which reading CSV or TSV skips; "
          "Parquet and JSON Lines keep "
          "them");
    }
    if (lines.find('\0') != std::string::npos)
      warnings.insert("text with zero bytes was written, which reading CSV or TSV refuses; Parquet keeps it");
    must(destination_.stream->Write(lines), destination_.path);
  }

 private:
  static bool is_structured(const arrow::DataType& type) {
    if (type.id() == arrow::Type::RUN_END_ENCODED) return is_structured(*type.field(1)->type());
    return arrow::is_nested(type.id()) || is_json(type);
  }

  void append_text(std::string& line, std::string_view text) {
    const bool guard = !verbatim_ && would_run_as_formula(text);
    if (guard && !std::exchange(guarded_formula_, true)) {
      warnings.insert(
          "text that a spreadsheet would run as a formula was written with a leading '; --verbatim writes it "
          "as it is");
    }
    const bool quoted = needs_quotes(text);
    if (quoted) line += '"';
    if (guard) line += '\'';
    for (std::size_t quote = 0; quoted && (quote = text.find('"')) != std::string_view::npos;) {
      line.append(text.substr(0, quote + 1)).push_back('"');
      text.remove_prefix(quote + 1);
    }
    line += text;
    if (quoted) line += '"';
  }

  Destination destination_;
  char delimiter_;
  bool verbatim_;
  bool guarded_formula_ = false;
};

}  // namespace

std::unique_ptr<Encoder> csv_encoder(Destination destination, const Schema& schema,
                                     const WriteOptions& options) {
  return std::make_unique<CsvEncoder>(std::move(destination), schema, options);
}

}  // namespace troupe::datasets
