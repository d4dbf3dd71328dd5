// Instrument: datasets/src/formats/token_file.cpp

#include "formats/source.hpp"
#include "support/scratch_folder.hpp"
#include "targets.hpp"

#include <arrow/record_batch.h>

namespace troupe::fuzz {
namespace {

std::int64_t count_tokens_in(const std::string& file, const datasets::ReadOptions& options) {
  std::int64_t count = 0;
  const auto add = [&](const datasets::Batch& batch, std::uint64_t /*skipped*/) {
    insist(batch->ValidateFull().ok(), "a batch is sound");
    count += batch->num_rows();
  };
  datasets::FragmentLister fragments{{file}, options};
  while (const auto fragment = fragments.next())
    datasets::read_fragment({*fragment, options, nullptr, add, [](const std::string& /*warning*/) {}});
  return count;
}

}  // namespace

/// A file of token ids, with or without llm.c's header.
void tokens(std::string_view input) {
  static testing::ScratchFolder folder;
  const std::string file = folder.write("tokens.bin", input);
  const std::int64_t count = count_tokens_in(file, {});
  insist(2 * count <= std::ssize(input), "the tokens lie within the file");
  insist(count_tokens_in(file, {.block_bytes = 64}) == count, "the size of blocks changes no count");
}

}  // namespace troupe::fuzz
