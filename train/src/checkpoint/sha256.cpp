#include "checkpoint/sha256.hpp"

#include <troupe/runtime/error.hpp>

#include <openssl/evp.h>

#include <string_view>

namespace troupe::train {
namespace {

void require_openssl(bool succeeded) {
  if (!succeeded) throw InternalError{"OpenSSL cannot compute SHA-256"};
}

}  // namespace

Sha256::Sha256() : context_{EVP_MD_CTX_new(), &EVP_MD_CTX_free} {
  require_openssl(context_ && EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) == 1);
}

void Sha256::add(std::span<const std::byte> bytes) {
  require_openssl(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1);
}

HexDigest Sha256::finish() {
  std::array<unsigned char, 32> digest{};
  require_openssl(EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr) == 1);
  constexpr std::string_view digits = "0123456789abcdef";
  HexDigest text{};
  for (std::size_t at = 0; at < digest.size(); ++at) {
    text.at(2 * at) = digits[digest.at(at) / 16];
    text.at(2 * at + 1) = digits[digest.at(at) % 16];
  }
  return text;
}

}  // namespace troupe::train
