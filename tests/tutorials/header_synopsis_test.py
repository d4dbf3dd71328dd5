"""Checks what the reference keeps of a header, and what it leaves out."""

import difflib
import sys

from header_synopsis import declarations_in, synopsis

HEADER = """\
#pragma once

namespace troupe {

namespace detail {
/// Hidden.
void helper();
}  // namespace detail

class Later;

enum class Side : bool {
  Left,  ///< With a brace: }
  Right,
};

/// A box; it holds one {value}.
template <class T = int>
class Box : public Base<T> {
  int hidden_ = 0;

 public:
  explicit Box(detail::ObjectRef object) : hidden_{object.size()} {}
  Box(int size, std::string name = "};") noexcept : hidden_{size}, name_{name} {}

  /// Throws Timeout.
  template <class... Given>
    requires(!detail::starts_with<Options, Given...>)
  [[nodiscard]] std::function<void(int)> get(Options options = {}) const try {
    if (hidden_ < 2) return {};
  } catch (...) {
    throw;
  }
  bool operator<(const Box& other) const { return hidden_ < other.hidden_; }
  bool operator==(const Box&) const = default;
  MSGPACK_DEFINE(hidden_)

  struct Limits {
    int most = 1'000;  ///< Of items.
    std::array<int, 2> range{0, 9};
  };

 protected:
  virtual void grow();

 private:
  struct Secret {
    int inside = 0;
  };
};

}  // namespace troupe
"""
SYNOPSIS = """\
namespace troupe {

enum class Side : bool {
  Left,  ///< With a brace: }
  Right,
};

/// A box; it holds one {value}.
template <class T = int>
class Box : public Base<T> {
 public:
  Box(int size, std::string name = "};") noexcept;

  /// Throws Timeout.
  template <class... Given>
  [[nodiscard]] std::function<void(int)> get(Options options = {}) const;
  bool operator<(const Box& other) const;
  bool operator==(const Box&) const = default;

  struct Limits {
    int most = 1'000;  ///< Of items.
    std::array<int, 2> range{0, 9};
  };

 protected:
  virtual void grow();
};

}
"""

if __name__ == "__main__":
    written = synopsis(declarations_in(HEADER))
    if written != SYNOPSIS:
        sys.exit("\n".join(difflib.unified_diff(SYNOPSIS.splitlines(), written.splitlines())))
