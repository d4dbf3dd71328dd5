// Instrument: datasets/src/{columns,files,take,text,types,widening}.cpp datasets/src/formats/*.cpp

#include "columns.hpp"
#include "formats/source.hpp"
#include "support/scratch_folder.hpp"
#include "targets.hpp"

namespace troupe::fuzz {
namespace {

/// Each row's cells that are not empty, by column.
using TextRows = std::vector<std::map<std::string, std::string>>;

TextRows rows_in(const std::string& file, const datasets::ReadOptions& options) {
  TextRows rows;
  const auto take_in = [&](const datasets::Batch& batch, std::uint64_t /*skipped*/) {
    insist(batch->ValidateFull().ok(), "a batch is sound");
    rows.resize(rows.size() + batch->num_rows());
    for (int column = 0; column < batch->num_columns(); ++column) {
      const auto texts =
          std::static_pointer_cast<arrow::StringArray>(datasets::to_text(batch->column(column)));
      auto row = rows.end() - batch->num_rows();
      for (const auto text : *texts) {
        if (text && !text->empty()) (*row)[batch->column_name(column)] = *text;
        ++row;
      }
    }
  };
  datasets::FragmentLister fragments{{file}, options};
  while (const auto fragment = fragments.next())
    datasets::read_fragment({*fragment, options, nullptr, take_in, [](const std::string& /*warning*/) {}});
  return rows;
}

}  // namespace

/// A byte that chooses the format, and a file.
void rows(std::string_view input) {
  if (input.empty()) return;
  static testing::ScratchFolder folder;
  datasets::load_kernels();
  constexpr std::array names{"rows.txt", "rows.csv", "rows.jsonl"};
  const std::string file =
      folder.write(names.at(static_cast<unsigned char>(input[0]) % names.size()), input.substr(1));
  const TextRows whole = rows_in(file, {.as_text = true});
  try {
    insist(rows_in(file, {.as_text = true, .block_bytes = 32}) == whole, "the size of blocks changes no row");
    insist(rows_in(file, {}).size() == whole.size(), "inferring types loses no row");
    insist(rows_in(file, {.keep_json = true}).size() == whole.size(), "keeping JSON loses no row");
  } catch (const Error& error) {
    throw std::logic_error{std::string{"what was accepted once is refused: "} + error.what()};
  }
}

}  // namespace troupe::fuzz
