#include <troupe/datasets/block.hpp>
#include <troupe/runtime/error.hpp>

#include "columns.hpp"
#include "outgoing_block.hpp"

#include <arrow/io/memory.h>
#include <arrow/ipc/reader.h>
#include <arrow/ipc/writer.h>
#include <arrow/record_batch.h>

#include <algorithm>
#include <array>
#include <limits>
#include <vector>

namespace troupe::datasets {
namespace {

/// Lends an Array's bytes to Arrow.
class ArrayBuffer final : public arrow::Buffer {
 public:
  explicit ArrayBuffer(const Array<std::byte>& bytes)
      : arrow::Buffer{reinterpret_cast<const std::uint8_t*>(bytes.data()), std::ssize(bytes)},
        bytes_{bytes} {}

 private:
  Array<std::byte> bytes_;
};

Block column_block(const char* name, const std::shared_ptr<arrow::DataType>& type, std::int64_t rows,
                   arrow::BufferVector buffers) {
  const arrow::ArrayDataVector columns{arrow::ArrayData::Make(type, rows, std::move(buffers), 0)};
  return Block{*arrow::RecordBatch::Make(arrow::schema({arrow::field(name, type, false)}), rows, columns)};
}

template <class Narrow>
Block narrowed_block(std::span<const std::int32_t> tokens, const std::shared_ptr<arrow::DataType>& type) {
  const std::vector<Narrow> narrow(tokens.begin(), tokens.end());
  return column_block("token", type, std::ssize(narrow), {nullptr, arrow::Buffer::Wrap(narrow)});
}

void write_stream(const arrow::RecordBatch& batch, arrow::io::OutputStream& sink) {
  const auto writer = must(arrow::ipc::MakeStreamWriter(&sink, batch.schema()));
  must(writer->WriteRecordBatch(batch));
  must(writer->Close());
}

bool is_one_column(const arrow::RecordBatch& batch, std::string_view name) {
  return batch.num_columns() == 1 && batch.column_name(0) == name;
}

}  // namespace

Block::Block(const arrow::RecordBatch& batch) {
  std::int64_t size = 0;
  must(arrow::ipc::GetRecordBatchSize(batch, &size));
  constexpr std::int64_t room_for_schema = 4096;
  const auto sink = must(arrow::io::BufferOutputStream::Create(size + room_for_schema));
  write_stream(batch, *sink);
  const std::shared_ptr<arrow::Buffer> bytes = must(sink->Finish());
  stream_ = {std::as_bytes(std::span{bytes->data(), static_cast<std::size_t>(bytes->size())}), bytes};
}

std::shared_ptr<arrow::RecordBatch> Block::batch() const {
  auto options = arrow::ipc::IpcReadOptions::Defaults();
  options.use_threads = false;
  const auto source = std::make_shared<arrow::io::BufferReader>(std::make_shared<ArrayBuffer>(stream_));
  auto batch = must(must(arrow::ipc::RecordBatchStreamReader::Open(source, options))->Next());
  if (!batch) throw InvalidData{"a block holds no record batch"};
  return batch;
}

detail::OutgoingBlock::OutgoingBlock(Batch batch) : unsent_{std::move(batch)} {
  arrow::io::MockOutputStream counter;
  write_stream(*unsent_, counter);
  unsent_size_ = counter.GetExtentBytesWritten();
}

void detail::OutgoingBlock::write_unsent() const {
  const std::span<char> room = troupe::detail::ValueWriter::current().reserve_array(
      unsent_size_, troupe::detail::element_tag<std::byte>);
  if (room.empty()) return;
  arrow::io::FixedSizeBufferWriter sink{arrow::MutableBuffer::Wrap(room.data(), room.size())};
  write_stream(*unsent_, sink);
}

Block text_block(std::string_view text) {
  const std::array<std::int64_t, 2> offsets{0, std::ssize(text)};
  return column_block(
      "text", arrow::large_utf8(), 1,
      {nullptr, arrow::Buffer::Wrap(offsets.data(), 2), std::make_shared<arrow::Buffer>(text)});
}

std::string_view text_of(const Block& block) {
  const auto batch = block.batch();
  if (!is_one_column(*batch, "text") || batch->column(0)->type_id() != arrow::Type::LARGE_STRING ||
      batch->num_rows() != 1) {
    throw InvalidArgument{"this is not a block of text, but of " + batch->schema()->ToString()};
  }
  return static_cast<const arrow::LargeStringArray&>(*batch->column(0)).GetView(0);
}

Block token_block(std::span<const std::int32_t> tokens) {
  std::uint32_t bits = 0;
  for (const std::int32_t token : tokens) bits |= static_cast<std::uint32_t>(token);
  if (bits <= UINT8_MAX) return narrowed_block<std::uint8_t>(tokens, arrow::uint8());
  if (bits <= UINT16_MAX) return narrowed_block<std::uint16_t>(tokens, arrow::uint16());
  return narrowed_block<std::int32_t>(tokens, arrow::int32());
}

TokenColumn::TokenColumn(const Block& block)
    : batch_{block.batch()}, size_{static_cast<std::size_t>(batch_->num_rows())} {
  constexpr std::array types{arrow::Type::UINT8, arrow::Type::UINT16, arrow::Type::INT32};
  if (!is_one_column(*batch_, "token") || std::ranges::count(types, batch_->column(0)->type_id()) == 0) {
    throw InvalidArgument{"this is not a block of tokens, but of " + batch_->schema()->ToString()};
  }
}

void TokenColumn::copy(std::size_t first, std::span<std::int32_t> tokens) const {
  if (first > size_ || tokens.size() > size_ - first) throw InvalidArgument{"a block has no such tokens"};
  const arrow::ArrayData& column = *batch_->column_data()[0];
  const auto widen = [&](const auto* values) { std::copy_n(values + first, tokens.size(), tokens.begin()); };
  if (column.type->id() == arrow::Type::UINT8) widen(column.GetValues<std::uint8_t>(1));
  if (column.type->id() == arrow::Type::UINT16) widen(column.GetValues<std::uint16_t>(1));
  if (column.type->id() == arrow::Type::INT32) widen(column.GetValues<std::int32_t>(1));
}

}  // namespace troupe::datasets
