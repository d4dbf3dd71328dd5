// Spells values of any Arrow type as text and as JSON.

#include "formats/render.hpp"

#include <troupe/runtime/error.hpp>

#include "types.hpp"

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

/// The values behind a dictionary, an extension type or runs.
Column plain_values(const Column& column) {
  if (column->type_id() == arrow::Type::EXTENSION)
    return static_cast<const arrow::ExtensionArray&>(*column).storage();
  if (column->type_id() == arrow::Type::RUN_END_ENCODED)
    return plain_values(must(arrow::compute::RunEndDecode(column)).make_array());
  if (column->type_id() != arrow::Type::DICTIONARY) return column;
  const auto& coded = static_cast<const arrow::DictionaryArray&>(*column);
  return plain_values(must(arrow::compute::Take(*coded.dictionary(), *coded.indices())));
}

Speller cast_speller(const Column& column, const Type& type = arrow::utf8()) {
  const auto text = std::static_pointer_cast<arrow::BinaryArray>(must(arrow::compute::Cast(*column, type)));
  const bool is_time = arrow::is_temporal(column->type_id());
  return [text, is_time](std::string& out, std::int64_t row) {
    const std::string_view value = text->GetView(row);
    // Arrow spells what no calendar has, such as a time of infinity, as "<value out of range: ...>".
    if (is_time && value.starts_with('<'))
      throw InvalidData{
          fmt::format("a date or time cannot be spelled as text: {}. Parquet and Arrow keep it", value)};
    out += value;
  };
}

Speller timestamp_speller(const Column& column) {
  const auto& type = static_cast<const arrow::TimestampType&>(*column->type());
  return [spell = cast_speller(must(column->View(arrow::timestamp(type.unit())))),
          zone = type.timezone().empty() ? "" : "Z"](std::string& out, std::int64_t row) {
    const std::size_t start = out.size();
    spell(out, row);
    std::replace(out.begin() + static_cast<std::ptrdiff_t>(start), out.end(), ' ', 'T');
    if (out.find('.', start) != std::string::npos) out.erase(out.find_last_not_of('0') + 1);
    if (out.ends_with('.')) out.pop_back();
    out += zone;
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

/// How a number that is not finite is spelled, since JSON has no way.
enum class NonFinite : bool { AsString, AsPython };

Speller json_speller(const Column& coded, NonFinite non_finite);

Speller object_speller(const arrow::FieldVector& fields, const std::vector<Column>& columns,
                       NonFinite non_finite) {
  struct Member {
    std::string key;
    Speller spell;
    Column missing_where_null;
  };
  std::vector<Member> members(fields.size());
  for (std::size_t i = 0; i < fields.size(); ++i) {
    append_json_key(members[i].key, fields[i]->name());
    members[i].spell = json_speller(columns[i], non_finite);
    if (null_means(*fields[i]) == NullMeans::MissingKey) members[i].missing_where_null = columns[i];
  }
  return [members](std::string& out, std::int64_t row) {
    out += '{';
    const std::size_t start = out.size();
    for (const auto& [key, spell, missing_where_null] : members) {
      if (missing_where_null && missing_where_null->IsNull(row)) continue;
      if (out.size() != start) out += ',';
      spell(out += key, row);
    }
    out += '}';
  };
}

/// Only the items that `column` covers are prepared, since it may be a small slice of a large block. The
/// items of views may lie anywhere.
template <class List>
Speller list_speller(const Column& column, NonFinite non_finite) {
  const auto list = std::static_pointer_cast<List>(column);
  const bool is_in_order = list->length() > 0 && !arrow::is_list_view(list->type_id());
  const std::int64_t first = is_in_order ? list->value_offset(0) : 0;
  std::int64_t end = list->length() == 0 ? 0 : list->values()->length();
  if (is_in_order) end = list->value_offset(list->length());
  return [list, first, spell = json_speller(list->values()->Slice(first, end - first), non_finite)](
             std::string& out, std::int64_t row) {
    out += '[';
    for (std::int64_t i = 0; i < list->value_length(row); ++i)
      spell(out += i == 0 ? "" : ",", list->value_offset(row) - first + i);
    out += ']';
  };
}

Speller union_speller(const Column& column, NonFinite non_finite) {
  const auto values = std::static_pointer_cast<arrow::UnionArray>(column);
  std::vector<Speller> spellers(values->num_fields());
  for (int i = 0; i < values->num_fields(); ++i) spellers[i] = json_speller(values->field(i), non_finite);
  return [values, spellers](std::string& out, std::int64_t row) {
    const bool is_dense = values->mode() == arrow::UnionMode::DENSE;
    spellers[values->child_id(row)](
        out, is_dense ? static_cast<const arrow::DenseUnionArray&>(*values).value_offset(row) : row);
  };
}

Speller float_speller(const Column& column, NonFinite non_finite) {
  return [spell = text_speller(column), non_finite](std::string& out, std::int64_t row) {
    const std::size_t start = out.size();
    spell(out, row);
    if (out.back() != 'n' && out.back() != 'f') return;
    const std::string word = out.substr(start);
    out.resize(start);
    if (non_finite == NonFinite::AsString) {
      append_json_string(out, word);
    } else {
      out += word == "inf" ? "Infinity" : (word == "-inf" ? "-Infinity" : "NaN");
    }
  };
}

Speller value_speller(const Column& column, NonFinite non_finite) {
  const arrow::Type::type id = column->type_id();
  if (id == arrow::Type::STRUCT) {
    return object_speller(column->type()->fields(), static_cast<const arrow::StructArray&>(*column).fields(),
                          non_finite);
  }
  if (id == arrow::Type::LIST || id == arrow::Type::MAP)
    return list_speller<arrow::ListArray>(column, non_finite);
  if (id == arrow::Type::LARGE_LIST) return list_speller<arrow::LargeListArray>(column, non_finite);
  if (id == arrow::Type::FIXED_SIZE_LIST) return list_speller<arrow::FixedSizeListArray>(column, non_finite);
  if (id == arrow::Type::LIST_VIEW) return list_speller<arrow::ListViewArray>(column, non_finite);
  if (id == arrow::Type::LARGE_LIST_VIEW) return list_speller<arrow::LargeListViewArray>(column, non_finite);
  if (arrow::is_union(id)) return union_speller(column, non_finite);
  if (arrow::is_floating(id)) return float_speller(column, non_finite);
  if (id == arrow::Type::BOOL || arrow::is_integer(id) || arrow::is_decimal(id)) return text_speller(column);
  return [spell = text_speller(column), text = std::string{}](std::string& out, std::int64_t row) mutable {
    text.clear();
    spell(text, row);
    append_json_string(out, text);
  };
}

/// Other programs may have laid JSON out on several lines.
Speller raw_json_speller(const Column& texts) {
  return [spell = cast_speller(texts)](std::string& out, std::int64_t row) {
    const auto start = std::ssize(out);
    spell(out, row);
    std::replace_if(
        out.begin() + start, out.end(), [](char letter) { return letter == '\n' || letter == '\r'; }, ' ');
  };
}

Speller json_speller(const Column& coded, NonFinite non_finite) {
  const Column column = plain_values(coded);
  return [column, spell = is_json(*coded->type())
                              ? raw_json_speller(column)
                              : value_speller(column, non_finite)](std::string& out, std::int64_t row) {
    if (column->IsNull(row)) {
      out += "null";
    } else {
      spell(out, row);
    }
  };
}

std::string json_lines_of(const Batch& batch, NonFinite non_finite) {
  load_kernels();
  const Speller spell = object_speller(batch->schema()->fields(), batch->columns(), non_finite);
  std::string lines;
  for (std::int64_t row = 0; row < batch->num_rows(); ++row) {
    spell(lines, row);
    lines += '\n';
  }
  return lines;
}

Column spelled_column(const Column& values, const Speller& spell, SpellNulls nulls) {
  arrow::StringBuilder builder;
  std::string text;
  for (std::int64_t row = 0; row < values->length(); ++row) {
    if (nulls == SpellNulls::No && values->IsNull(row)) {
      must(builder.AppendNull());
      continue;
    }
    text.clear();
    spell(text, row);
    must(builder.Append(text));
  }
  return must(builder.Finish());
}

}  // namespace

void append_json_string(std::string& json, std::string_view text) {
  constexpr std::string_view special = "\"\\\n\r\t";
  json += '"';
  const auto needs_escape = [](char letter) {
    return static_cast<unsigned char>(letter) < ' ' || letter == '"' || letter == '\\';
  };
  while (true) {
    const auto plain = static_cast<std::size_t>(std::ranges::find_if(text, needs_escape) - text.begin());
    json += text.substr(0, plain);
    if (plain == text.size()) break;
    if (const std::size_t which = special.find(text[plain]); which != std::string_view::npos) {
      json.append({'\\', std::string_view{"\"\\nrt"}[which]});
    } else {
      json += fmt::format("\\u{:04x}", static_cast<int>(text[plain]));
    }
    text.remove_prefix(plain + 1);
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

std::string to_json_lines(const Batch& batch) { return json_lines_of(batch, NonFinite::AsString); }

std::string to_stored_json_lines(const Batch& batch) { return json_lines_of(batch, NonFinite::AsPython); }

Column to_text(const Column& column) {
  load_kernels();
  Column values = plain_values(column);
  const arrow::Type::type id = values->type_id();
  if (id == arrow::Type::STRING) return values;
  if (arrow::is_integer(id)) return must(arrow::compute::Cast(*values, arrow::utf8()));
  return spelled_column(
      values, arrow::is_nested(id) ? value_speller(values, NonFinite::AsString) : text_speller(values),
      SpellNulls::No);
}

Column to_json_column(const Column& column, SpellNulls nulls) {
  load_kernels();
  return as_json_column(
      spelled_column(plain_values(column), json_speller(column, NonFinite::AsPython), nulls));
}

}  // namespace troupe::datasets
// NOLINTEND(clang-analyzer-cplusplus.NewDeleteLeaks)
