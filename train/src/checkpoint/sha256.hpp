#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <string>

struct evp_md_ctx_st;

namespace troupe::train {

/// A digest in hexadecimal, as sha256sum prints it.
using HexDigest = std::array<char, 64>;

class Sha256 {
 public:
  Sha256();

  void add(std::span<const std::byte> bytes);
  /// Call it once.
  [[nodiscard]] HexDigest finish();
  [[nodiscard]] std::string finish_text() {
    const HexDigest digest = finish();
    return {digest.begin(), digest.end()};
  }

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace troupe::train
