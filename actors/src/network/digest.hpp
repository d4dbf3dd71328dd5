#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace troupe::detail {

/// SHA-256 of a file's content, in hexadecimal.
std::string file_hash(const std::string& path);
std::string hmac_sha256(std::string_view key, std::string_view message);
/// Takes the same time wherever the two differ.
bool same_digest(std::string_view left, std::string_view right);
std::string random_bytes(std::size_t count);

}  // namespace troupe::detail
