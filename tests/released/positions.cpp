// Reads the first column of a dataset in its third epoch. It uses only what release 0.1.0 has.
//
//   positions plain|shuffled FOLDER             reads a few batches on two consumers, and prints the position
//   positions plain|shuffled FOLDER POSITION    prints the rows that are left after that position

#include <troupe/datasets/datasets.hpp>
#include <troupe/troupe.hpp>

#include <arrow/array.h>
#include <arrow/record_batch.h>

#include <future>
#include <iostream>

namespace {

namespace ds = troupe::datasets;

constexpr std::uint64_t epoch = 2;

/// The consumers stop after different numbers of rows, so the position has a gap.
ds::Position read_some(const troupe::Runtime& runtime, const ds::Dataset& rows) {
  const ds::Split split{rows, {.consumers = 2, .equal = true}};
  const auto consume = [&](std::size_t consumer, int batches) {
    ds::BatchReader reader = split.batches(runtime, consumer, epoch, {.batch_size = 7});
    for (int batch = 0; batch < batches; ++batch) reader.next();
    return reader.position();
  };
  std::future<ds::Position> other = std::async(std::launch::async, consume, 1, 5);
  ds::Position position = consume(0, 2);
  position.merge(other.get());
  return position;
}

void print_rest(const troupe::Runtime& runtime, const ds::Dataset& rows, const ds::Position& position) {
  const ds::Split split{rows, {.resume = position}};
  for (const ds::Batch& batch : split.batches(runtime, 0, epoch)) {
    for (const auto id : dynamic_cast<const arrow::Int64Array&>(*batch->column(0)))
      std::cout << id.value_or(-1) << ' ';
  }
  std::cout << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  troupe::Registry code;
  ds::add_to(code);
  troupe::serve_if_worker(code, argc, argv);

  const std::vector<std::string> words{argv + 1, argv + argc};
  const troupe::Runtime runtime = troupe::start(code);
  ds::Dataset rows = ds::Dataset::read(runtime, {words.at(1)});
  if (words.at(0) == "shuffled") rows = rows.shuffle(7);
  if (words.size() == 2) {
    std::cout << read_some(runtime, rows).to_string() << '\n';
  } else {
    print_rest(runtime, rows, ds::Position::parse(words.at(2)));
  }
} catch (const std::exception& error) {
  std::cerr << "positions: " << error.what() << '\n';
  return 1;
}
