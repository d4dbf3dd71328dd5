#include "hub/checksum.hpp"

#include <fmt/format.h>
#include <openssl/evp.h>

#include <array>

namespace troupe::train::hub {
namespace {

void require_digest(bool succeeded) {
  if (!succeeded) throw InternalError{"OpenSSL cannot compute a checksum"};
}

}  // namespace

Checksum::Checksum(const RemoteFile& file) : expected_{file.etag}, context_{nullptr, &EVP_MD_CTX_free} {
  if (!is_hash(expected_)) return;
  const bool git = expected_.size() == 40;
  context_.reset(EVP_MD_CTX_new());
  require_digest(context_ &&
                 EVP_DigestInit_ex(context_.get(), git ? EVP_sha1() : EVP_sha256(), nullptr) == 1);
  if (git) add(fmt::format("blob {}{}", file.size, '\0'));
}

void Checksum::add(std::string_view bytes) {
  if (context_) require_digest(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1);
}

bool Checksum::matches() {
  if (!context_) return true;
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  require_digest(EVP_DigestFinal_ex(context_.get(), digest.data(), &size) == 1);
  return fmt::format("{:02x}", fmt::join(digest.begin(), digest.begin() + size, "")) == expected_;
}

}  // namespace troupe::train::hub
