#include "system/crypto.hpp"

#include <troupe/runtime/error.hpp>

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <sys/random.h>

#include <cerrno>
#include <filesystem>

#include "system/posix.hpp"

namespace troupe::detail {
namespace {

using DigestBuffer = std::array<unsigned char, EVP_MAX_MD_SIZE>;

void check_hashing(bool succeeded) {
  if (!succeeded) throw InternalError{"OpenSSL cannot compute a hash"};
}

}  // namespace

Hasher::Hasher(Algorithm algorithm) : context_{EVP_MD_CTX_new(), &EVP_MD_CTX_free} {
  const EVP_MD* method = algorithm == Algorithm::Sha1 ? EVP_sha1() : EVP_sha256();
  check_hashing(context_ && EVP_DigestInit_ex(context_.get(), method, nullptr) == 1);
}

void Hasher::add(std::string_view bytes) { add(std::as_bytes(std::span{bytes})); }

void Hasher::add(std::span<const std::byte> bytes) {
  check_hashing(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1);
}

std::string Hasher::finish_bytes() {
  DigestBuffer digest{};
  unsigned size = 0;
  check_hashing(EVP_DigestFinal_ex(context_.get(), digest.data(), &size) == 1);
  return {digest.begin(), digest.begin() + size};
}

std::string Hasher::finish_text() { return to_hex(finish_bytes()); }

HexDigest Sha256::finish() {
  HexDigest digest{};
  finish_text().copy(digest.data(), digest.size());
  return digest;
}

std::string sha256(std::string_view bytes) {
  Sha256 hash;
  hash.add(bytes);
  return hash.finish_bytes();
}

std::string sha256_hex(std::string_view bytes) { return to_hex(sha256(bytes)); }

std::string file_sha256_hex(const std::string& path) {
  const Fd file = open_file(path, Access::ReadOnly);
  const std::size_t size = std::filesystem::file_size(path_for_others(file));
  if (size == 0) return sha256_hex("");  // An empty file cannot be mapped.
  const Mapping content{file, size, Access::ReadOnly};
  return sha256_hex({content.data(), size});
}

std::string hmac_sha256(std::string_view key, std::string_view message) {
  DigestBuffer digest{};
  unsigned size = 0;
  check_hashing(HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
                     reinterpret_cast<const unsigned char*>(message.data()), message.size(), digest.data(),
                     &size) != nullptr);
  return {digest.begin(), digest.begin() + size};
}

bool constant_time_equal(std::string_view left, std::string_view right) {
  return left.size() == right.size() && CRYPTO_memcmp(left.data(), right.data(), left.size()) == 0;
}

std::string random_bytes(std::size_t count) {
  std::string bytes(count, '\0');
  for (std::size_t filled = 0; filled < count;) {
    const ssize_t added = getrandom(&bytes[filled], count - filled, 0);
    if (added < 0 && errno != EINTR) throw_errno("cannot get random bytes");
    if (added > 0) filled += static_cast<std::size_t>(added);
  }
  return bytes;
}

std::string to_hex(std::string_view bytes) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text;
  text.reserve(2 * bytes.size());
  for (const char letter : bytes) {
    const auto byte = static_cast<unsigned char>(letter);
    text += digits[byte / 16];
    text += digits[byte % 16];
  }
  return text;
}

}  // namespace troupe::detail
