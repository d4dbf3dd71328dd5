// Reads Arrow's own format: a file, which Feather also is, or a stream.

#include <troupe/runtime/error.hpp>

#include "formats/fragment.hpp"
#include "formats/paths.hpp"
#include "types.hpp"

#include <arrow/ipc/reader.h>
#include <arrow/util/byte_size.h>

#include <algorithm>

namespace troupe::datasets {
namespace {

/// Polars writes views, which most of Arrow's kernels do not take.
Type without_views(const Type& type) {
  if (type->id() == arrow::Type::STRING_VIEW) return arrow::utf8();
  if (type->id() == arrow::Type::BINARY_VIEW) return arrow::binary();
  if (type->id() != arrow::Type::DICTIONARY || decoded_type(type)->id() != arrow::Type::STRING_VIEW)
    return type;
  return arrow::dictionary(arrow::int32(), arrow::utf8());
}

class IpcInput {
 public:
  explicit IpcInput(const std::string& path) : subject_{path + " is cut short, or is no Arrow file"} {
    auto options = arrow::ipc::IpcReadOptions::Defaults();
    options.use_threads = false;
    if (std::string_view{*must(open_unpacked(path)->Read(std::ssize(arrow_file_mark)), path)} ==
        arrow_file_mark) {
      file_ = must(arrow::ipc::RecordBatchFileReader::Open(open_seekable(path), options), subject_);
    } else {
      stream_ = must(arrow::ipc::RecordBatchStreamReader::Open(open_unpacked(path), options), subject_);
    }
  }

  [[nodiscard]] Batch no_rows() const {
    const Schema schema = file_ ? file_->schema() : stream_->schema();
    return with_changed_types(empty_batch(schema->RemoveMetadata()), without_views);
  }
  /// Nothing for a stream, which must be read in order.
  [[nodiscard]] std::optional<std::uint64_t> batches() const {
    return file_ ? std::optional<std::uint64_t>{file_->num_record_batches()} : std::nullopt;
  }
  /// Null after the last.
  Batch read(std::uint64_t number) {
    if (file_ && number >= batches()) return nullptr;
    const Batch batch =
        must(file_ ? file_->ReadRecordBatch(static_cast<int>(number)) : stream_->Next(), subject_);
    // The format is Arrow's memory itself, so a damaged file would otherwise be read out of bounds.
    if (batch) must(batch->ValidateFull(), subject_);
    return batch ? batch->ReplaceSchemaMetadata(nullptr) : nullptr;
  }

 private:
  std::string subject_;
  std::shared_ptr<arrow::ipc::RecordBatchFileReader> file_;
  std::shared_ptr<arrow::RecordBatchReader> stream_;
};

}  // namespace

Schema arrow_schema(const std::string& path) { return IpcInput{path}.no_rows()->schema(); }

std::vector<FileFragment> arrow_parts(const std::string& path, std::uint64_t block_bytes) {
  const std::uint64_t batches = is_compressed(path) ? 0 : IpcInput{path}.batches().value_or(0);
  if (batches == 0) return {{path, Format::Arrow}};
  const auto bytes = static_cast<std::uint64_t>(must(open_input(path)->GetSize(), path));
  const std::uint64_t step = block_bytes / (bytes / batches + 1) + 1;
  std::vector<FileFragment> fragments;
  for (std::uint64_t first = 0; first < batches; first += step)
    fragments.push_back({path, Format::Arrow, first, first + step});
  return fragments;
}

void read_arrow(const Reading& reading) {
  IpcInput input{reading.fragment.path};
  const auto block_bytes = static_cast<std::int64_t>(reading.options.block_bytes);
  std::vector<Batch> waiting;
  std::int64_t bytes = 0;
  bool emitted = false;
  const auto emit = [&] {
    const Batch batch = concatenate(std::exchange(waiting, {}));
    const std::int64_t rows = batch->num_rows() / std::max<std::int64_t>(bytes / block_bytes, 1) + 1;
    for (std::int64_t first = 0; first == 0 || first < batch->num_rows(); first += rows)
      reading.emit(with_changed_types(batch->Slice(first, rows), without_views), 0);
    bytes = 0;
    emitted = true;
  };
  for (std::uint64_t number = reading.fragment.begin; number < reading.fragment.end; ++number) {
    const Batch batch = input.read(number);
    if (!batch) break;
    waiting.push_back(reading.wanted_columns(batch));
    bytes += arrow::util::TotalBufferSize(*waiting.back());
    if (bytes >= block_bytes) emit();
  }
  if (!emitted && waiting.empty()) waiting.push_back(reading.wanted_columns(input.no_rows()));
  if (!waiting.empty()) emit();
}

}  // namespace troupe::datasets
