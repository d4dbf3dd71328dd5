#include "network/capabilities.hpp"

namespace troupe::detail {

Capabilities Capabilities::parse(std::string_view text) {
  if (!text.starts_with(' ')) return {};
  const auto has = [&](std::string_view word) { return text.find(word) != std::string_view::npos; };
  Capabilities capabilities{
      .resumes = has(" resume "), .speaks_tls = has(" tls "), .wants_tls = has(" encrypt ")};
  if (constexpr std::string_view name = " https="; has(name)) {
    const std::string_view rest = text.substr(text.find(name) + name.size());
    capabilities.http_certificate_sha256 = rest.substr(0, rest.find(' '));
  }
  return capabilities;
}

std::string Capabilities::text() const {
  std::string words = " ";
  if (resumes) words += "resume ";
  if (speaks_tls) words += "tls ";
  if (wants_tls) words += "encrypt ";
  if (!http_certificate_sha256.empty()) words += "https=" + http_certificate_sha256 + " ";
  return words;
}

}  // namespace troupe::detail
