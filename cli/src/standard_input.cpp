#include "standard_input.hpp"

#include <troupe/runtime/error.hpp>

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>
#include <vector>

namespace troupe::cli {
namespace {

void copy_input_to(const std::string& path) {
  std::FILE* file = std::fopen(path.c_str(), "we");
  std::vector<char> piece(std::size_t{1} << 20U);
  bool copied = file != nullptr;
  while (copied && std::feof(stdin) == 0) {
    const std::size_t count = std::fread(piece.data(), 1, piece.size(), stdin);
    copied = std::ferror(stdin) == 0 && std::fwrite(piece.data(), 1, count, file) == count;
  }
  if (file != nullptr && std::fclose(file) != 0) copied = false;
  if (!copied)
    throw_errno("cannot keep standard input in " + std::filesystem::temp_directory_path().string());
}

}  // namespace

// The file has no name of its own. A link to it lets messages say what it is.
StandardInput::StandardInput() {
  if (isatty(STDIN_FILENO) != 0) throw InvalidArgument{"- reads standard input, but that is a terminal"};
  const std::string pattern = std::filesystem::temp_directory_path() / "troupe-XXXXXX";
  std::string name = pattern;
  descriptor_ = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor_ < 0) throw_errno("cannot make " + pattern);
  unlink(name.c_str());
  const std::string file = fmt::format("/proc/{}/fd/{}", getpid(), descriptor_);
  copy_input_to(file);
  name = pattern;
  if (mkdtemp(name.data()) == nullptr) throw_errno("cannot make " + pattern);
  folder_ = name;
  std::filesystem::create_symlink(file, path());
}

std::string StandardInput::without_path(std::string message) const {
  const std::string file = std::filesystem::absolute(path()).lexically_normal();
  for (std::size_t at = 0; (at = message.find(file, at)) != std::string::npos;)
    message.replace(at, file.size(), "standard input");
  return message;
}

StandardInput::~StandardInput() {
  std::error_code ignored;
  remove_all(folder_, ignored);
  close(descriptor_);
}

}  // namespace troupe::cli
