// Scores the rows of Parquet files on a pool of actors, and writes each score with its row's id.
//
//   score_parquet INPUT OUTPUT    INPUT has the columns id and value; OUTPUT is a new folder
//   score_parquet                 does the same on made-up rows, in a temporary folder

#include <troupe/datasets/datasets.hpp>
#include <troupe/troupe.hpp>

#include <arrow/compute/exec.h>
#include <arrow/record_batch.h>
#include <unistd.h>

#include <filesystem>
#include <iostream>

namespace {

using troupe::datasets::Batch;
using troupe::datasets::Column;
using troupe::datasets::Dataset;

Batch ids_with(const Batch& rows, const std::string& name, const Column& column) {
  const Column ids = rows->GetColumnByName("id");
  return arrow::RecordBatch::Make(arrow::schema({{"id", ids->type()}, {name, column->type()}}),
                                  rows->num_rows(), {ids, column});
}

Column compute(const std::string& function, const std::vector<arrow::Datum>& arguments) {
  const auto result = arrow::compute::CallFunction(function, arguments);
  if (!result.ok()) throw troupe::InvalidData{result.status().message()};
  return result->make_array();
}

/// Constructed once in each actor, which is where a real model would load its weights.
class Scorer {
 public:
  Scorer(double weight, double bias) : weight_{weight}, bias_{bias} {}

  Batch operator()(const Batch& rows) const {
    return ids_with(rows, "score",
                    compute("add", {compute("multiply", {rows->GetColumnByName("value"), weight_}), bias_}));
  }

 private:
  arrow::Datum weight_;
  arrow::Datum bias_;
};

Batch make_up_values(const Batch& ids) { return ids_with(ids, "value", compute("sqrt", {ids->column(0)})); }

void score(const troupe::Runtime& runtime, const std::string& input, const std::string& output) {
  const Dataset scores = Dataset::read(runtime, {input})
                             .select({"id", "value"})
                             .map_batches<Scorer>({.actors = 2, .batch_size = 4096}, 0.5, -1.0);
  const std::uint64_t rows = scores.write(output);
  std::cerr << scores.stats().to_string();
  std::cout << "Scored " << rows << " rows\n";
}

}  // namespace

int main(int argc, char** argv) try {
  troupe::Registry code;
  troupe::datasets::add_class<Scorer, double, double>(code, "Scorer");
  troupe::datasets::add_function<make_up_values>(code, "make_up_values");
  troupe::serve_if_worker(code, argc, argv);
  if (argc != 1 && argc != 3) {
    std::cerr << "Usage: score_parquet [INPUT OUTPUT]\n";
    return 2;
  }
  const troupe::Runtime runtime = troupe::start(code);
  if (argc == 3) {
    score(runtime, argv[1], argv[2]);
    return 0;
  }
  const auto folder = std::filesystem::temp_directory_path() / ("troupe-scores-" + std::to_string(getpid()));
  Dataset::range(runtime, 100'000, 25'000).map_batches<make_up_values>().write(folder / "input");
  score(runtime, folder / "input", folder / "output");
  remove_all(folder);
} catch (const troupe::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
