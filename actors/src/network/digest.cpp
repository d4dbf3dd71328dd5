#include "network/digest.hpp"

#include <troupe/runtime/error.hpp>

#include <fmt/format.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <sys/random.h>

#include <array>
#include <filesystem>

#include "system/posix.hpp"

namespace troupe::detail {

using Digest = std::array<unsigned char, 32>;

std::string file_hash(const std::string& path) {
  const Fd file = open_file(path, Access::ReadOnly);
  const std::size_t size = std::filesystem::file_size(path_for_others(file));
  const Mapping content = size > 0 ? Mapping{file, size, Access::ReadOnly} : Mapping{};
  Digest digest{};
  if (EVP_Digest(content.data(), size, digest.data(), nullptr, EVP_sha256(), nullptr) != 1) {
    throw InternalError{"OpenSSL cannot compute SHA-256"};
  }
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

std::string hmac_sha256(std::string_view key, std::string_view message) {
  Digest digest{};
  if (HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
           reinterpret_cast<const unsigned char*>(message.data()), message.size(), digest.data(),
           nullptr) == nullptr) {
    throw InternalError{"OpenSSL cannot compute an HMAC"};
  }
  return {digest.begin(), digest.end()};
}

bool same_digest(std::string_view left, std::string_view right) {
  return left.size() == right.size() && CRYPTO_memcmp(left.data(), right.data(), left.size()) == 0;
}

std::string random_bytes(std::size_t count) {
  std::string bytes(count, '\0');
  if (getrandom(bytes.data(), count, 0) < 0) throw_errno("cannot draw random bytes");
  return bytes;
}

}  // namespace troupe::detail
