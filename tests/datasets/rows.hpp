#pragma once

#include <troupe/datasets/datasets.hpp>

#include "support/cluster.hpp"
#include "support/scratch_folder.hpp"

#include <arrow/record_batch.h>
#include <fmt/core.h>
#include <catch2/catch.hpp>

#include <mutex>

namespace troupe::datasets {

using Catch::Contains;
using Numbers = std::vector<std::int64_t>;

/// A small cluster and a folder.
struct DataFixture {
  /// The rows of a file with this content, as `troupe data show --json` prints them.
  std::string show(std::string_view name, std::string_view content, const ReadOptions& options = {});
  std::string warnings_during(const std::function<void()>& action);

  std::mutex log_mutex;
  std::string log;
  Runtime runtime =
      testing::start_cluster({.node_options = {{.cpus = 2}}, .log = [this](const LogRecord& record) {
                                const std::lock_guard lock{log_mutex};
                                log.append(record.text).push_back('\n');
                              }});
  testing::ScratchFolder folder;
};

std::string json_of(const Dataset& dataset);
/// An int64 column.
Numbers numbers_of(const Batch& batch, const std::string& column = "id");
Numbers numbers_of(BatchReader batches, const std::string& column = "id");
Numbers integers_below(std::int64_t end);
Numbers sorted(Numbers numbers);
Batch with_column(const Batch& batch, const std::string& name, const Numbers& numbers);

void register_join_tests(Registry& code);
void register_write_tests(Registry& code);
void register_operator_tests(Registry& code);
void register_split_tests(Registry& code);

}  // namespace troupe::datasets
