// Instrument: train/src/batch/progress_folder.cpp train/src/files/{json,metrics_lines}.cpp
// Instrument: datasets/src/formats/manifest.cpp datasets/src/output/progress.cpp

#include "output/progress.hpp"

#include "batch/progress_folder.hpp"
#include "files/metrics_lines.hpp"
#include "formats/manifest.hpp"
#include "support/scratch_folder.hpp"
#include "targets.hpp"

namespace troupe::fuzz {
namespace {

void read_batch_journal(std::string_view lines) {
  constexpr std::size_t row_count = 1024;
  testing::ScratchFolder scratch;
  const train::ProgressFolder folder{scratch.path(), train::Json::object(), /*resume=*/false};
  scratch.write("part-000000000.jsonl", lines);
  auto expected = folder.read_journal(0, row_count);

  const train::RowProgress more{.tokens = {7}, .text = "x", .finished = true};
  folder.add_to_journal(0, {{0, more}});
  expected[0].append(more);
  const auto is_same_row = [](const auto& one, const auto& other) {
    return one.first == other.first && one.second.tokens == other.second.tokens &&
           one.second.text == other.second.text && one.second.finished == other.second.finished;
  };
  insist(std::ranges::equal(folder.read_journal(0, row_count), expected, is_same_row),
         "a journal can be added to, however it ended");
}

void read_output_manifest(std::string_view text) {
  testing::ScratchFolder folder;
  folder.write(datasets::manifest_name, text);
  const auto read = datasets::committed_manifest(folder.path(), {datasets::manifest_name});
  if (!read) throw std::logic_error{"a manifest that exists is read or refused"};
  datasets::write_manifest(folder.path(), *read);
  const auto again = datasets::committed_manifest(folder.path(), {datasets::manifest_name});
  insist(again && again->rows == read->rows && again->files == read->files &&
             again->partition_types == read->partition_types,
         "a manifest survives being written again");
}

void read_write_progress(std::string_view text) {
  testing::ScratchFolder folder;
  const std::string file = folder.write("progress.json", text);
  const auto read = datasets::detail::load_progress(file);
  datasets::detail::save_progress(file, read);
  const auto again = datasets::detail::load_progress(file);
  insist(again.tag == read.tag && again.rows == read.rows && again.schema == read.schema &&
             again.floors == read.floors,
         "a write's progress survives being written again");
}

}  // namespace

/// A file that a stopped run leaves for the next one, a zero byte, and its kind: "journal", "manifest",
/// "write" or "metrics".
void progress(std::string_view input) {
  const std::string_view file = take_piece(input);
  if (input == "manifest") {
    read_output_manifest(file);
  } else if (input == "write") {
    read_write_progress(file);
  } else if (input == "metrics") {
    if (!train::step_of_metrics_line(file)) throw InvalidData{"the line has no step"};
  } else {
    read_batch_journal(file);
  }
}

}  // namespace troupe::fuzz
