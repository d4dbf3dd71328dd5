#include "system/crypto.hpp"

#include <catch2/catch.hpp>

#include "system/posix.hpp"

namespace troupe::detail {
namespace {

constexpr std::string_view sha256_of_abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
constexpr std::string_view sha256_of_nothing =
    "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";

TEST_CASE("SHA-256 gives the standard digests, however the input is divided") {
  CHECK(sha256_hex("abc") == sha256_of_abc);
  CHECK(sha256_hex({}) == sha256_of_nothing);

  Sha256 hash;
  hash.add("a");
  hash.add("");
  hash.add(std::as_bytes(std::span{"bc", 2}));
  const HexDigest digest = hash.finish();
  CHECK(std::string_view{digest.data(), digest.size()} == sha256_of_abc);
}

TEST_CASE("a file's digest is that of its content, even if it is empty") {
  CHECK(file_sha256_hex(path_for_others(shared_memory_with("test", "abc"))) == sha256_of_abc);
  CHECK(file_sha256_hex(path_for_others(shared_memory_with("test", ""))) == sha256_of_nothing);
}

TEST_CASE("SHA-1 and HMAC give the standard digests") {
  Hasher sha1{Hasher::Algorithm::Sha1};
  sha1.add("abc");
  CHECK(sha1.finish_text() == "a9993e364706816aba3e25717850c26c9cd0d89d");
  CHECK(to_hex(hmac_sha256("Jefe", "what do ya want for nothing?")) ==
        "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
}

TEST_CASE("a prefix of a digest does not equal the digest") {
  CHECK(constant_time_equal("abc", "abc"));
  CHECK_FALSE(constant_time_equal("abc", "abd"));
  CHECK_FALSE(constant_time_equal("ab", "abc"));
  CHECK_FALSE(constant_time_equal("", "abc"));
}

}  // namespace
}  // namespace troupe::detail
