// The program behind `troupe-bench data`, `data-scale` and `data-join`, apart so that the other suites do not
// load Arrow.

#include <troupe/datasets/datasets.hpp>
#include <troupe/troupe.hpp>

#include <arrow/array/builder_binary.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/compute/exec.h>
#include <arrow/compute/expression.h>
#include <arrow/record_batch.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <random>
#include <thread>

#include "measure.hpp"

namespace troupe::bench {
namespace {

using datasets::Batch;
using datasets::Dataset;

constexpr std::int64_t file_count = 16;
constexpr std::int64_t file_rows = 500'000;
constexpr std::int64_t wide_row_bytes = 256;

/// Rows like those of peers/ray_data.py, for these ids. With `padding`, each label is that long.
Batch make_rows(const Batch& ids, std::int64_t first_id, std::size_t padding) {
  arrow::Int64Builder id;
  arrow::Int64Builder key;
  arrow::DoubleBuilder value;
  arrow::StringBuilder label;
  const std::int64_t first = first_id + ids->column_data(0)->GetValues<std::int64_t>(1)[0];
  std::mt19937_64 random{static_cast<std::uint64_t>(first)};
  for (std::int64_t row = 0; row < ids->num_rows(); ++row) {
    const arrow::Status status = id.Append(first + row) &
                                 key.Append(static_cast<std::int64_t>(random() % 1000)) &
                                 value.Append(std::generate_canonical<double, 53>(random)) &
                                 label.Append(fmt::format("item-{:<{}}", random() % 1'000'000'000, padding));
    require(status.ok(), "making rows");
  }
  return arrow::RecordBatch::Make(arrow::schema({{"id", arrow::int64()},
                                                 {"key", arrow::int64()},
                                                 {"value", arrow::float64()},
                                                 {"label", arrow::utf8()}}),
                                  ids->num_rows(),
                                  {*id.Finish(), *key.Finish(), *value.Finish(), *label.Finish()});
}

Batch double_values(const Batch& batch) {
  const auto doubled =
      arrow::compute::CallFunction("multiply", {batch->GetColumnByName("value"), arrow::Datum{2.0}});
  return *batch->SetColumn(2, batch->schema()->field(2), doubled->make_array());
}

std::int64_t drain(datasets::BatchReader batches) {
  std::int64_t rows = 0;
  for (const Batch& batch : batches) rows += batch->num_rows();
  return rows;
}

std::int64_t drain_share(Context& context, const datasets::Split& split, std::size_t consumer) {
  return drain(split.batches(context, consumer, 0, {.batch_size = 1024}));
}

std::int64_t ingest(const Context& context, const Dataset& dataset) {
  const datasets::Split split{dataset.map_batches<double_values>(), {.consumers = 2, .equal = true}};
  const CallOptions beside_the_work{.cpus = 0, .memory = 64U << 20U};
  const auto first = context.call<drain_share>(beside_the_work, split, 0);
  const auto second = context.call<drain_share>(beside_the_work, split, 1);
  return first.get() + second.get();
}

double median_seconds(std::int64_t rows, const std::function<std::int64_t()>& work) {
  std::array<double, 3> seconds{};
  for (double& round : seconds) {
    const Stopwatch watch;
    require(work() == rows, "the number of rows");
    round = watch.seconds();
  }
  std::ranges::sort(seconds);
  return seconds[1];
}

/// Only the figures whose names begin with `wanted`.
Figures measure_data(const Registry& code, const std::filesystem::path& folder, std::string_view wanted) {
  const Runtime runtime = start(code, {.address = "", .node_options = {{.cpus = 2}}});
  for (const char* format : {"parquet", "csv"}) {
    if (exists(folder / format)) continue;
    for (std::int64_t file = 0; file < file_count; ++file) {
      Dataset::range(runtime, file_rows)
          .map_batches<make_rows>({}, file * file_rows, 0U)
          .write(folder / fmt::format("{0}/{1:02}.{0}", format, file));
    }
  }
  const auto read = [&](const char* format) { return Dataset::read(runtime, {folder / format}); };
  Figures figures;
  constexpr std::int64_t rows = file_count * file_rows;
  const auto add = [&](std::string_view key, const std::function<std::int64_t()>& work,
                       std::int64_t result_rows = file_count * file_rows) {
    if (key.starts_with(wanted)) figures.add(key, rows / median_seconds(result_rows, work));
  };
  add("parquet_ingest_rows_per_s", [&] { return ingest(runtime, read("parquet")); });
  add("csv_ingest_rows_per_s", [&] { return ingest(runtime, read("csv")); });
  add("shuffle_rows_per_s", [&] { return drain(read("parquet").shuffle(1).batches({.batch_size = 1024})); });
  add("parquet_decode_only_rows_per_s", [&] { return static_cast<std::int64_t>(read("parquet").count()); });
  // Those of peers/engines_data.py, which hand their whole result to the caller.
  const auto mean_by = [](const Dataset& input, const char* key) {
    return drain(input.group_by({key}, {{datasets::Statistic::Mean, "value"}}).batches());
  };
  // Integer keys that lie close together need no hash table, so these are spread out.
  const auto mean_by_sparse = [&](const std::string& key) {
    return mean_by(read("parquet").with_column("sparse", datasets::parse_expression(key + " * 1000003")),
                   "sparse");
  };
  add("csv_read_rows_per_s", [&] { return drain(read("csv").batches()); });
  add("sort_rows_per_s", [&] { return drain(read("parquet").sort({{"value"}}).batches()); });
  add("group_few_rows_per_s", [&] { return mean_by(read("parquet"), "key"); }, 1000);
  add("group_many_rows_per_s", [&] { return mean_by(read("parquet"), "id"); });
  add("group_sparse_few_rows_per_s", [&] { return mean_by_sparse("key"); }, 1000);
  add("group_sparse_many_rows_per_s", [&] { return mean_by_sparse("id"); });
  if (constexpr std::string_view key = "group_text_rows_per_s"; key.starts_with(wanted)) {
    const auto labels = static_cast<std::int64_t>(read("parquet").select({"label"}).distinct().count());
    add(key, [&] { return mean_by(read("parquet"), "label"); }, labels);
  }
  add("join_rows_per_s", [&] {
    const Dataset other =
        read("parquet").with_column("twice", datasets::parse_expression("value * 2")).select({"id", "twice"});
    return drain(read("parquet").join(other, {.keys = {"id"}}).batches());
  });
  return figures;
}

Dataset wide_rows(const Context& context, std::int64_t rows) {
  constexpr std::size_t label_digits = wide_row_bytes - 33;
  return Dataset::range(context, rows, 1 << 15).map_batches<make_rows>({}, 0, label_digits);
}

/// The most memory that all the processes held during some work, in MiB.
double peak_memory_during(const std::function<void()>& work) {
  double peak = 0;
  std::jthread sampler{[&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds{20}))
      peak = std::max(peak, proportional_memory_mib());
  }};
  work();
  sampler = {};
  return peak;
}

/// Converts a CSV file of 20,000 columns and 200 rows to a Parquet file and to a folder, and the file to CSV
/// again.
void measure_wide_table(const Registry& code, Figures& figures) {
  const auto folder = std::filesystem::temp_directory_path() / fmt::format("troupe-bench-{}", getpid());
  create_directory(folder);
  std::mt19937_64 random{1};
  std::ofstream file{folder / "in.csv"};
  for (int row = 0; row <= 200; ++row) {
    for (int column = 1; column <= 20'000; ++column)
      file << (row == 0 ? fmt::format("c{}", column) : std::to_string(random() % 1000))
           << (column < 20'000 ? ',' : '\n');
  }
  file.close();
  const auto convert = [&](const char* key, const char* from, const char* to) {
    const Runtime runtime = start(code, {.address = "", .node_options = {{.cpus = 2}}});
    figures.add(key, peak_memory_during([&] {
                  require(Dataset::read(runtime, {folder / from}).write(folder / to) == 200,
                          "the number of rows");
                }));
  };
  convert("wide_to_parquet_peak_pss_mib", "in.csv", "out.parquet");
  convert("wide_to_folder_peak_pss_mib", "in.csv", "parts");
  convert("wide_to_csv_peak_pss_mib", "out.parquet", "out.csv");
  remove_all(folder);
}

/// Joins the tables that compare_join.py has made, on two nodes. One may be killed halfway through the
/// result.
Figures measure_large_join(const Registry& code, const std::filesystem::path& folder, bool kills) {
  const Runtime runtime = start(code, {.address = "", .node_options = {{.cpus = 1}, {.cpus = 1}}});
  const Dataset left = Dataset::read(runtime, {folder / "left"}).with({.memory_budget = 256U << 20U});
  const std::uint64_t left_rows = left.select({"id"}).count();
  const Dataset joined =
      left.join(Dataset::read(runtime, {folder / "right"}), {{"id"}, datasets::JoinKind::Left});
  bool killed = false;
  std::jthread killer{[&](const std::stop_token& stop) {
    for (; kills && !killed && !stop.stop_requested();
         std::this_thread::sleep_for(std::chrono::milliseconds{20})) {
      const std::vector<datasets::StageStats> stages = joined.stats().stages;
      const bool is_halfway = !stages.empty() && stages.back().name.starts_with("left_join") &&
                              stages.back().rows > left_rows / 2;
      killed = is_halfway && kill(runtime.nodes().at(1).pid, SIGKILL) == 0;
    }
  }};
  Figures figures;
  const Stopwatch watch;
  figures.add("peak_pss_mib", peak_memory_during([&] { joined.write(folder / "joined"); }));
  figures.add("seconds", watch.seconds());
  killer = {};
  require(killed == kills, "killing a node");
  return figures;
}

/// The most memory that all processes held while a consumer, pausing after each block, read 5 GiB.
void measure_memory(const Registry& code, bool sorts, Figures& figures) {
  constexpr std::uint64_t budget = 256U << 20U;
  constexpr std::int64_t rows = (std::int64_t{5} << 30U) / wide_row_bytes;
  const Runtime runtime = start(code, {.address = "", .node_options = {{.cpus = 2}}});
  const Dataset input = wide_rows(runtime, rows).with({.memory_budget = budget});
  const Stopwatch watch;
  std::int64_t seen = 0;
  double last = 0;
  const double peak = peak_memory_during([&] {
    for (const Batch& batch : (sorts ? input.sort({{"value"}}) : input).batches()) {
      const std::span values{batch->column_data(2)->GetValues<double>(1),
                             static_cast<std::size_t>(batch->num_rows())};
      require(!sorts || (last <= values.front() && std::ranges::is_sorted(values)), "the order of a sort");
      last = values.back();
      seen += batch->num_rows();
      std::this_thread::sleep_for(std::chrono::milliseconds{15});
    }
  });
  require(seen == rows, "the number of rows");
  figures.add(sorts ? "sort_5gib_peak_pss_mib" : "stream_5gib_peak_pss_mib", peak);
  figures.add(sorts ? "sort_5gib_s" : "stream_5gib_s", watch.seconds());
}

void measure_growth(const Registry& code, Figures& figures) {
  const Runtime runtime = start(code, {.address = "", .node_options = {{.cpus = 2}}});
  const auto add = [&](std::string_view key, const std::function<std::int64_t(const Dataset&)>& work) {
    const auto seconds = [&](std::int64_t rows) {
      return median_seconds(rows, [&] { return work(wide_rows(runtime, rows)); });
    };
    const double small = seconds(file_rows);
    figures.add(key, seconds(10 * file_rows) / small);
  };
  add("ingest_tenfold_time_ratio", [&](const Dataset& rows) { return ingest(runtime, rows); });
  add("shuffle_tenfold_time_ratio", [](const Dataset& rows) { return drain(rows.shuffle(1).batches()); });
  add("sort_tenfold_time_ratio", [](const Dataset& rows) { return drain(rows.sort({{"value"}}).batches()); });
  add("group_tenfold_time_ratio", [](const Dataset& rows) {
    return drain(rows.group_by({"id"}, {{datasets::Statistic::Mean, "value"}}).batches());
  });
  add("distinct_tenfold_time_ratio",
      [](const Dataset& rows) { return drain(rows.distinct({"id"}).batches()); });
  add("join_tenfold_time_ratio",
      [](const Dataset& rows) { return drain(rows.join(rows, {.keys = {"id"}}).batches()); });
}

/// `part` is "time", "memory", or empty for both.
Figures measure_data_scale(const Registry& code, std::string_view part) {
  Figures figures;
  if (part != "memory") measure_growth(code, figures);
  if (part == "time") return figures;
  measure_wide_table(code, figures);
  for (const bool sorts : {false, true}) measure_memory(code, sorts, figures);
  return figures;
}

/// Nothing if the arguments name no suite.
std::optional<Figures> measure_suite(const Registry& code, std::vector<std::string_view> arguments) {
  if (arguments.size() > 3) return std::nullopt;
  arguments.resize(3);
  const std::string_view suite = arguments[0];
  const std::string_view first = arguments[1];
  const std::string_view second = arguments[2];
  if (suite == "data-scale" && second.empty() && (first.empty() || first == "time" || first == "memory"))
    return measure_data_scale(code, first);
  if (first.empty() || first.starts_with('-')) return std::nullopt;
  if (suite == "data") return measure_data(code, first, second);
  if (suite == "data-join" && (second.empty() || second == "kill"))
    return measure_large_join(code, first, !second.empty());
  return std::nullopt;
}

}  // namespace
}  // namespace troupe::bench

int main(int argc, char** argv) {
  namespace bench = troupe::bench;
  troupe::Registry code;
  troupe::datasets::add_function<bench::make_rows>(code, "make_rows");
  troupe::datasets::add_function<bench::double_values>(code, "double_values");
  code.add<bench::drain_share>("drain_share");
  troupe::serve_if_worker(code, argc, argv);
  try {
    const std::optional<bench::Figures> figures = bench::measure_suite(code, {argv + 1, argv + argc});
    if (!figures) {
      fmt::print(stderr,
                 "Usage: troupe-bench data FOLDER [WORKLOAD] | data-scale [time|memory] | data-join FOLDER "
                 "[kill]\n");
      return 2;
    }
    fmt::print("{}\n", figures->json());
  } catch (const std::exception& error) {
    fmt::print(stderr, "troupe-bench: {}\n", error.what());
    return 1;
  }
}
