#include "hub/checksum.hpp"

#include <fmt/format.h>

namespace troupe::train::hub {

Checksum::Checksum(const RemoteFile& file) : expected_{file.etag} {
  using Algorithm = troupe::detail::Hasher::Algorithm;
  if (!is_hash(expected_)) return;
  const bool git = expected_.size() == 40;
  hasher_.emplace(git ? Algorithm::Sha1 : Algorithm::Sha256);
  if (git) add(fmt::format("blob {}{}", file.size, '\0'));
}

void Checksum::add(std::string_view bytes) {
  if (hasher_) hasher_->add(bytes);
}

bool Checksum::matches() { return !hasher_ || hasher_->finish_text() == expected_; }

}  // namespace troupe::train::hub
