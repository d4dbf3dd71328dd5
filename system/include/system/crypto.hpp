#pragma once

// Hashes and random bytes. A failure inside OpenSSL throws InternalError.

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace troupe::detail {

/// Hashes input that comes in several parts. For one thread at a time.
class Hasher {
 public:
  /// SHA-1 is only for checking Git's object ids.
  enum class Algorithm : bool { Sha1, Sha256 };

  explicit Hasher(Algorithm algorithm);

  void add(std::string_view bytes);
  void add(std::span<const std::byte> bytes);
  /// These two return the digest, raw or in hexadecimal. Call one of them, once.
  [[nodiscard]] std::string finish_bytes();
  [[nodiscard]] std::string finish_text();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

/// A SHA-256 digest in hexadecimal, as sha256sum prints it.
using HexDigest = std::array<char, 64>;

class Sha256 : public Hasher {
 public:
  Sha256() : Hasher{Algorithm::Sha256} {}

  /// The same as `finish_text`, in an array of fixed size.
  [[nodiscard]] HexDigest finish();
};

/// Returns 32 raw bytes.
[[nodiscard]] std::string sha256(std::string_view bytes);
[[nodiscard]] std::string sha256_hex(std::string_view bytes);
/// Throws if the file cannot be read.
[[nodiscard]] std::string file_sha256_hex(const std::string& path);
/// Returns 32 raw bytes.
[[nodiscard]] std::string hmac_sha256(std::string_view key, std::string_view message);

/// The time that this takes does not depend on where the two differ. It does reveal whether their lengths
/// differ, so compare the digests of secrets.
[[nodiscard]] bool constant_time_equal(std::string_view left, std::string_view right);

/// From the kernel's generator, so they are fit for keys and nonces.
[[nodiscard]] std::string random_bytes(std::size_t count);

/// Two lower-case digits for each byte.
[[nodiscard]] std::string to_hex(std::string_view bytes);

}  // namespace troupe::detail
