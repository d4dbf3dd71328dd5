// Spells values of any Arrow type as text and as JSON.

#include "formats/render.hpp"

#include "columns.hpp"

#include <arrow/array/builder_binary.h>
#include <arrow/compute/api_vector.h>
#include <arrow/compute/cast.h>
#include <arrow/extension_type.h>
#include <arrow/util/base64.h>
#include <fmt/format.h>

#include <functional>

// The analyzer loses track of what a std::function owns.
// NOLINTBEGIN(clang-analyzer-cplusplus.NewDeleteLeaks)
namespace troupe::datasets {
namespace {

/// Appends one row's value.
using Speller = std::function<void(std::string&, std::int64_t row)>;

/// The values behind a dictionary or an extension type.
Column plain_values(const Column& column) {
  if (column->type_id() == arrow::Type::EXTENSION)
    return static_cast<const arrow::ExtensionArray&>(*column).storage();
  if (column->type_id() != arrow::Type::DICTIONARY) return column;
  const auto& coded = static_cast<const arrow::DictionaryArray&>(*column);
  return must(arrow::compute::Take(*coded.dictionary(), *coded.indices()));
}

Speller cast_speller(const Column& column, const Type& type = arrow::utf8()) {
  const auto text = std::static_pointer_cast<arrow::BinaryArray>(must(arrow::compute::Cast(*column, type)));
  return [text](std::string& out, std::int64_t row) { out += text->GetView(row); };
}

Speller timestamp_speller(const Column& column) {
  const auto& type = static_cast<const arrow::TimestampType&>(*column->type());
  return [spell = cast_speller(must(column->View(arrow::timestamp(type.unit())))),
          zone = type.timezone().empty() ? "" : "Z"](std::string& out, std::int64_t row) {
    std::string time;
    spell(time, row);
    std::ranges::replace(time, ' ', 'T');
    if (time.find('.') != std::string::npos) time.erase(time.find_last_not_of('0') + 1);
    if (time.ends_with('.')) time.pop_back();
    out.append(time).append(zone);
  };
}

/// Arrow spells a small decimal as 1.2E-8.
Speller decimal_speller(const Column& column) {
  return [spell = cast_speller(column)](std::string& out, std::int64_t row) {
    std::string number;
    spell(number, row);
    const std::size_t mark = number.find("E-");
    if (mark == std::string::npos) {
      out += number;
      return;
    }
    out.append(number.starts_with('-') ? "-0." : "0.").append(std::stoul(number.substr(mark + 2)) - 1, '0');
    std::ranges::copy_if(number.substr(0, mark), std::back_inserter(out),
                         [](char letter) { return letter >= '0'; });
  };
}

/// For a type that is not nested.
Speller text_speller(const Column& column) {
  const arrow::Type::type id = column->type_id();
  if (id == arrow::Type::TIMESTAMP) return timestamp_speller(column);
  if (arrow::is_decimal(id)) return decimal_speller(column);
  if (arrow::is_floating(id)) {  // A whole number keeps a point, so that it is read back as a fraction.
    return [spell = cast_speller(column)](std::string& out, std::int64_t row) {
      const std::size_t start = out.size();
      spell(out, row);
      if (out.find_first_of(".en", start) == std::string::npos) out += ".0";
    };
  }
  if (arrow::is_binary(id) || id == arrow::Type::FIXED_SIZE_BINARY || id == arrow::Type::BINARY_VIEW) {
    return [spell = cast_speller(column, arrow::binary())](std::string& out, std::int64_t row) {
      std::string bytes;
      spell(bytes, row);
      out += arrow::util::base64_encode(bytes);
    };
  }
  return cast_speller(column);
}

Speller json_speller(const Column& coded);

Speller object_speller(const arrow::FieldVector& fields, const std::vector<Column>& columns) {
  std::vector<std::pair<std::string, Speller>> members;
  for (std::size_t i = 0; i < fields.size(); ++i) {
    append_json_key(members.emplace_back(i == 0 ? "" : ",", json_speller(columns[i])).first,
                    fields[i]->name());
  }
  return [members](std::string& out, std::int64_t row) {
    out += '{';
    for (const auto& [key, spell] : members) spell(out += key, row);
    out += '}';
  };
}

/// Only the items that `column` covers are prepared, since it may be a small slice of a large block.
template <class List>
Speller list_speller(const Column& column) {
  const auto list = std::static_pointer_cast<List>(column);
  const std::int64_t first = list->length() == 0 ? 0 : list->value_offset(0);
  const std::int64_t end = list->length() == 0 ? 0 : list->value_offset(list->length());
  return [list, first, spell = json_speller(list->values()->Slice(first, end - first))](std::string& out,
                                                                                        std::int64_t row) {
    out += '[';
    for (std::int64_t i = 0; i < list->value_length(row); ++i)
      spell(out += i == 0 ? "" : ",", list->value_offset(row) - first + i);
    out += ']';
  };
}

Speller value_speller(const Column& column) {
  const arrow::Type::type id = column->type_id();
  if (id == arrow::Type::STRUCT)
    return object_speller(column->type()->fields(), static_cast<const arrow::StructArray&>(*column).fields());
  if (id == arrow::Type::LIST || id == arrow::Type::MAP) return list_speller<arrow::ListArray>(column);
  if (id == arrow::Type::LARGE_LIST) return list_speller<arrow::LargeListArray>(column);
  if (id == arrow::Type::FIXED_SIZE_LIST) return list_speller<arrow::FixedSizeListArray>(column);
  const bool is_number = arrow::is_numeric(id) || arrow::is_decimal(id);
  return [spell = text_speller(column), id, is_number](std::string& out, std::int64_t row) {
    std::string text;
    spell(text, row);
    if (id == arrow::Type::BOOL || (is_number && text.find('n') == std::string::npos)) {
      out += text;
    } else {
      append_json_string(out, text);
    }
  };
}

Speller json_speller(const Column& coded) {
  const Column column = plain_values(coded);
  return [column, spell = value_speller(column)](std::string& out, std::int64_t row) {
    if (column->IsNull(row)) {
      out += "null";
    } else {
      spell(out, row);
    }
  };
}

}  // namespace

void append_json_string(std::string& json, std::string_view text) {
  constexpr std::string_view special = "\"\\\n\r\t";
  json += '"';
  for (const char letter : text) {
    if (static_cast<unsigned char>(letter) >= ' ' && letter != '"' && letter != '\\') {
      json += letter;
    } else if (const std::size_t which = special.find(letter); which != std::string_view::npos) {
      json.append({'\\', std::string_view{"\"\\nrt"}[which]});
    } else {
      json += fmt::format("\\u{:04x}", static_cast<int>(letter));
    }
  }
  json += '"';
}

void append_json_key(std::string& json, std::string_view key) {
  append_json_string(json, key);
  json += ':';
}

std::string to_json(const std::string& text) {
  std::string json;
  append_json_string(json, text);
  return json;
}

std::string to_json_lines(const Batch& batch) {
  load_kernels();
  const Speller spell = object_speller(batch->schema()->fields(), batch->columns());
  std::string lines;
  for (std::int64_t row = 0; row < batch->num_rows(); ++row) {
    spell(lines, row);
    lines += '\n';
  }
  return lines;
}

Column to_text(const Column& column) {
  load_kernels();
  Column values = plain_values(column);
  if (values->type_id() == arrow::Type::STRING) return values;
  const Speller spell = arrow::is_nested(values->type_id()) ? value_speller(values) : text_speller(values);
  arrow::StringBuilder builder;
  std::string text;
  for (std::int64_t row = 0; row < values->length(); ++row) {
    text.clear();
    if (values->IsValid(row)) spell(text, row);
    must(values->IsValid(row) ? builder.Append(text) : builder.AppendNull());
  }
  return must(builder.Finish());
}

}  // namespace troupe::datasets
// NOLINTEND(clang-analyzer-cplusplus.NewDeleteLeaks)
