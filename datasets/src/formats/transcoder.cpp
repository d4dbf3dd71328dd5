#include "formats/transcoder.hpp"

#include <troupe/runtime/error.hpp>

#include <arrow/buffer.h>
#include <arrow/io/transform.h>
#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>

namespace troupe::datasets {
namespace {

class Transcoder {
 public:
  explicit Transcoder(std::string encoding) : encoding_{std::move(encoding)} {
    // A suffix such as //IGNORE would drop what cannot be read.
    iconv_t state =
        iconv_open("UTF-8", encoding_.find('/') == std::string::npos ? encoding_.c_str() : "none");
    if (reinterpret_cast<std::intptr_t>(state) == -1) {
      throw InvalidArgument{
          "there is no encoding \"" + encoding_ +
          "\"; `iconv --list` names them, such as utf-8, windows-1251, latin2 and shift_jis"};
    }
    state_ = {state, iconv_close};
  }

  /// No bytes mean that the stream has ended.
  arrow::Result<std::shared_ptr<arrow::Buffer>> operator()(const std::shared_ptr<arrow::Buffer>& bytes) {
    const bool at_end = bytes->size() == 0;
    pending_ += std::string_view{*bytes};
    char* input = pending_.data();
    std::size_t left = pending_.size();
    std::string text;
    int error = E2BIG;
    for (std::array<char, 16384> room{}; error == E2BIG;) {
      char* output = room.data();
      std::size_t spare = room.size();
      // Without input, iconv gives up a last letter that it has kept back for its accents.
      error = iconv(state_.get(), at_end && left == 0 ? nullptr : &input, &left, &output, &spare) == SIZE_MAX
                  ? errno
                  : 0;
      text.append(room.data(), output);
    }
    line_ += std::ranges::count(text, '\n');
    if (error == EILSEQ || (at_end && left > 0))
      return arrow::Status::Invalid("line ", line_, " is not in the encoding ", encoding_);
    pending_.erase(0, pending_.size() - left);
    return arrow::Buffer::FromString(std::move(text));
  }

 private:
  std::string encoding_;
  std::shared_ptr<void> state_;
  std::string pending_;  ///< The start of a character.
  std::int64_t line_ = 1;
};

}  // namespace

void check_encoding(const std::string& encoding) { std::ignore = Transcoder{encoding}; }

std::shared_ptr<arrow::io::InputStream> as_utf8(std::shared_ptr<arrow::io::InputStream> stream,
                                                const std::string& encoding) {
  return std::make_shared<arrow::io::TransformInputStream>(std::move(stream), Transcoder{encoding});
}

}  // namespace troupe::datasets
