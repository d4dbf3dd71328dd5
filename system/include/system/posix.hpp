#pragma once

// Owners for the operating system's resources. Descriptors are close-on-exec. Failures throw Error.

#include <troupe/runtime/error.hpp>

#include <chrono>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

namespace troupe::detail {

class Fd {
 public:
  Fd() = default;
  /// A new descriptor that has landed on a closed standard stream is moved away, because the host may write
  /// there or open the stream again.
  explicit Fd(int number);
  Fd(Fd&& other) noexcept : number_{other.release()} {}
  Fd& operator=(Fd&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Fd();

  /// Takes the result of a system call, or throws for `action` if it failed.
  static Fd checked(int number, std::string_view action);

  [[nodiscard]] int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

enum class Access : bool { ReadOnly, ReadWrite };

class Mapping {
 public:
  Mapping() = default;
  /// Maps a file, shared.
  Mapping(const Fd& file, std::size_t size, Access access);
  /// Maps fresh private memory, whose pages cost nothing until touched.
  explicit Mapping(std::size_t size);
  Mapping(Mapping&& other) noexcept
      : data_{std::exchange(other.data_, nullptr)}, size_{std::exchange(other.size_, 0)} {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Mapping();

  [[nodiscard]] char* data() const { return data_; }
  [[nodiscard]] std::size_t size() const { return size_; }

 private:
  char* data_ = nullptr;
  std::size_t size_ = 0;
};

/// Wakes a thread that polls its descriptor. `notify` is callable from any thread.
class EventFd {
 public:
  EventFd();
  void notify() const;
  void clear() const;
  void close() { event_ = Fd{}; }
  [[nodiscard]] int descriptor() const { return event_.get(); }

 private:
  Fd event_;
};

/// Zeroed memory with no name: it goes when the last descriptor and mapping do.
Fd shared_memory(const char* label, std::size_t size);
/// The same, holding `bytes`, and ready to be read from the start.
Fd shared_memory_with(const char* label, std::string_view bytes);
[[nodiscard]] std::string host_name();

Fd open_file(const std::string& path, Access access);
/// A path by which this user's other processes can open `file`.
std::string path_for_others(const Fd& file);

/// False if `file` has not become readable by `deadline`. Signals neither end nor prolong the wait.
bool await_readable(const Fd& file, std::chrono::steady_clock::time_point deadline);

void write_all(const Fd& file, std::string_view bytes, std::string_view action);
std::string read_all(const Fd& file, std::string_view action);

}  // namespace troupe::detail
