#include "storage/s3_streams.hpp"

#include "storage/s3_client.hpp"

#include <arrow/buffer.h>
#include <arrow/util/key_value_metadata.h>

#include <algorithm>
#include <future>
#include <vector>

namespace troupe::datasets::s3 {
namespace {

/// One request of a long read has at least this, and reading ahead has at most this.
constexpr std::int64_t range_bytes = std::int64_t{8} << 20U;
constexpr std::int64_t most_connections = 8;
/// Arrow uploads parts of this size in the background, and S3 takes 10,000 of them.
constexpr std::int64_t upload_part_bytes = std::int64_t{10} << 20U;
constexpr std::int64_t most_unsent_bytes = most_connections * upload_part_bytes;
constexpr std::int64_t most_object_bytes = 10'000 * upload_part_bytes;

class ObjectReader final : public arrow::io::RandomAccessFile {
 public:
  explicit ObjectReader(std::shared_ptr<Object> object) : object_{std::move(object)} {}

  using RandomAccessFile::ReadAt;

  arrow::Status Close() override {
    closed_ = true;
    return arrow::Status::OK();
  }
  [[nodiscard]] bool closed() const override { return closed_; }
  [[nodiscard]] arrow::Result<std::int64_t> Tell() const override { return position_; }
  arrow::Result<std::int64_t> GetSize() override { return object_->size(); }

  arrow::Status Seek(std::int64_t position) override {
    if (position < 0) return arrow::Status::Invalid("a position is negative");
    position_ = position;
    return arrow::Status::OK();
  }

  arrow::Result<std::int64_t> Read(std::int64_t most, void* out) override {
    ARROW_ASSIGN_OR_RAISE(const std::int64_t count, ReadAt(position_, most, true, out));
    position_ += count;
    return count;
  }

  arrow::Result<std::shared_ptr<arrow::Buffer>> Read(std::int64_t most) override {
    ARROW_ASSIGN_OR_RAISE(auto buffer, ReadAt(position_, most, true));
    position_ += buffer->size();
    return buffer;
  }

  arrow::Result<std::int64_t> ReadAt(std::int64_t position, std::int64_t most, bool may_be_short,
                                     void* out) override {
    ARROW_ASSIGN_OR_RAISE(const std::int64_t count, available(position, most, may_be_short));
    if (count != 0) ARROW_RETURN_NOT_OK(fill(position, count, static_cast<char*>(out)));
    return count;
  }

  arrow::Result<std::shared_ptr<arrow::Buffer>> ReadAt(std::int64_t position, std::int64_t most,
                                                       bool may_be_short) override {
    ARROW_ASSIGN_OR_RAISE(const std::int64_t count, available(position, most, may_be_short));
    ARROW_ASSIGN_OR_RAISE(std::shared_ptr<arrow::Buffer> buffer, arrow::AllocateBuffer(count));
    ARROW_RETURN_NOT_OK(ReadAt(position, count, false, buffer->mutable_data()));
    return buffer;
  }

 private:
  [[nodiscard]] arrow::Result<std::int64_t> available(std::int64_t position, std::int64_t most,
                                                      bool may_be_short) const {
    if (position < 0 || most < 0) return arrow::Status::Invalid("a position or a length is negative");
    const std::int64_t count = std::clamp<std::int64_t>(object_->size() - position, 0, most);
    if (count < most && !may_be_short) return arrow::Status::IOError("the file is cut short");
    return count;
  }

  /// It reads ahead by as much as has been read in a row, so at most half of what it fetches is wasted.
  arrow::Status fill(std::int64_t position, std::int64_t count, char* out) {
    std::unique_lock lock{mutex_};
    if (position != run_end_) run_start_ = position;
    run_end_ = position + count;
    if (const std::int64_t skipped = position - window_start_;
        skipped >= 0 && skipped < std::ssize(window_)) {
      const std::int64_t held = std::min(count, std::ssize(window_) - skipped);
      out = std::copy_n(window_.data() + skipped, held, out);
      position += held;
      count -= held;
    }
    if (count == 0) return arrow::Status::OK();
    const std::int64_t ahead = std::clamp(position - run_start_, Object::head_bytes, range_bytes);
    if (count >= ahead || position + count <= Object::head_bytes) {
      lock.unlock();
      return object_->read(position, count, out);
    }
    std::string fetched(static_cast<std::size_t>(std::min(ahead, object_->size() - position)), '\0');
    ARROW_RETURN_NOT_OK(object_->read(position, std::ssize(fetched), fetched.data()));
    window_ = std::move(fetched);
    window_start_ = position;
    std::copy_n(window_.data(), count, out);
    return arrow::Status::OK();
  }

  std::shared_ptr<Object> object_;
  std::int64_t position_ = 0;
  bool closed_ = false;

  std::mutex mutex_;  ///< For the rest.
  std::string window_;
  std::int64_t window_start_ = 0;
  std::int64_t run_start_ = 0;  ///< Of the reads that have followed each other.
  std::int64_t run_end_ = 0;
};

/// Arrow's stream stays open if its Abort fails, and its destructor would then publish a part of the object.
void never_destroy(std::shared_ptr<arrow::io::OutputStream> stream) {
  static std::mutex mutex;
  static auto& kept = *new std::vector<std::shared_ptr<arrow::io::OutputStream>>;
  const std::lock_guard lock{mutex};
  kept.push_back(std::move(stream));
}

class UploadStream final : public arrow::io::OutputStream {
 public:
  explicit UploadStream(const std::string& uri)
      : uri_{uri}, stream_{value_of(client().OpenOutputStream(key_of(uri)), uri)} {}
  UploadStream(const UploadStream&) = delete;
  UploadStream& operator=(const UploadStream&) = delete;
  ~UploadStream() override { std::ignore = Abort(); }

  using OutputStream::Write;

  [[nodiscard]] bool closed() const override { return !stream_; }
  [[nodiscard]] arrow::Result<std::int64_t> Tell() const override { return written_; }

  arrow::Status Write(const void* data, std::int64_t count) override {
    ARROW_RETURN_NOT_OK(failure_);
    if (!stream_) return arrow::Status::Invalid("the upload has ended");
    if (count > most_object_bytes - written_)
      return noted(arrow::Status::IOError("it is past the limit of 97 GiB for one object"));
    for (const char* bytes = static_cast<const char*>(data); count > 0;) {
      const std::int64_t piece = std::min(count, most_unsent_bytes - written_ % most_unsent_bytes);
      ARROW_RETURN_NOT_OK(noted(stream_->Write(bytes, piece)));
      bytes += piece;
      count -= piece;
      written_ += piece;
      if (written_ % most_unsent_bytes == 0) ARROW_RETURN_NOT_OK(noted(stream_->Flush()));
    }
    return arrow::Status::OK();
  }

  arrow::Status Close() override {
    if (!stream_) return failure_;
    // Arrow's Close leaves the parts of a failed upload in the store, so their failure is looked for first.
    ARROW_RETURN_NOT_OK(noted(stream_->Flush()));
    const bool in_parts = written_ >= upload_part_bytes;
    const arrow::Result<std::string> before = in_parts ? stamp_of(uri_) : std::string{};
    const arrow::Status status = stream_->Close();
    if (!in_parts || status.ok() || !has_appeared_since(before)) ARROW_RETURN_NOT_OK(noted(status));
    stream_.reset();
    return arrow::Status::OK();
  }

  arrow::Status Abort() override {
    if (!stream_) return arrow::Status::OK();
    std::ignore = stream_->Flush();  // A part that is under way could outlast the abort.
    const arrow::Status aborted = stream_->Abort();
    if (!stream_->closed()) never_destroy(stream_);
    stream_.reset();
    return explained(aborted, uri_);
  }

 private:
  /// If the reply to the request that joins the parts is lost, the next attempt finds no such upload.
  [[nodiscard]] bool has_appeared_since(const arrow::Result<std::string>& before) const {
    if (!before.ok()) return false;
    const arrow::Result<std::string> now = stamp_of(uri_);
    return now.ok() && *now != *before && now->starts_with(std::to_string(written_) + " ");
  }

  /// The first failure ends the upload.
  arrow::Status noted(const arrow::Status& status) {
    if (status.ok()) return status;
    failure_ = explained(status, uri_);
    std::ignore = Abort();
    return failure_;
  }

  std::string uri_;
  std::shared_ptr<arrow::io::OutputStream> stream_;
  std::int64_t written_ = 0;
  arrow::Status failure_;
};

}  // namespace

Object::Object(std::string uri, std::int64_t size) : uri_{std::move(uri)}, size_{size} {
  arrow::fs::FileInfo info{key_of(uri_), arrow::fs::FileType::File};
  info.set_size(size);  // Which spares a request.
  file_ = value_of(client().OpenInputFile(info), uri_);
}

arrow::Status Object::fetch(std::int64_t position, std::int64_t count, char* out) const {
  return explained(file_->ReadAt(position, count, false, out).status(), uri_);
}

arrow::Status Object::read(std::int64_t position, std::int64_t count, char* out) {
  if (position + count <= head_bytes) {
    const std::lock_guard lock{head_mutex_};
    if (head_.empty()) {
      std::string head(static_cast<std::size_t>(std::min(size_, head_bytes)), '\0');
      ARROW_RETURN_NOT_OK(fetch(0, std::ssize(head), head.data()));
      head_ = std::move(head);
    }
    std::copy_n(head_.data() + position, count, out);
    return arrow::Status::OK();
  }
  const std::int64_t ranges = std::clamp<std::int64_t>(count / range_bytes, 1, most_connections);
  const std::int64_t each = count / ranges;
  std::vector<std::future<arrow::Status>> others;
  others.reserve(static_cast<std::size_t>(ranges));
  for (std::int64_t range = 0; range + 1 < ranges; ++range) {
    others.push_back(std::async(std::launch::async, &Object::fetch, this, position + range * each, each,
                                out + range * each));
  }
  const std::int64_t last = (ranges - 1) * each;
  arrow::Status status = fetch(position + last, count - last, out + last);
  for (std::future<arrow::Status>& other : others) status &= other.get();
  return status;
}

std::shared_ptr<arrow::io::RandomAccessFile> reader_of(std::shared_ptr<Object> object) {
  return std::make_shared<ObjectReader>(std::move(object));
}

// An object's time is given in whole seconds, which do not tell two quick writes apart.
arrow::Result<std::string> stamp_of(const std::string& uri) {
  const auto opened = client().OpenInputFile(key_of(uri));
  if (!opened.ok() && opened.status().message().starts_with("Path does not exist")) return std::string{};
  ARROW_ASSIGN_OR_RAISE(const auto file, opened);
  ARROW_ASSIGN_OR_RAISE(const std::int64_t size, file->GetSize());
  ARROW_ASSIGN_OR_RAISE(const auto metadata, file->ReadMetadata());
  ARROW_ASSIGN_OR_RAISE(const std::string tag, metadata->Get("ETag"));
  return std::to_string(size) + " bytes with ETag " + tag;
}

std::shared_ptr<arrow::io::OutputStream> start_upload(const std::string& uri) {
  return std::make_shared<UploadStream>(uri);
}

}  // namespace troupe::datasets::s3
