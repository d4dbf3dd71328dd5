#include "files/fingerprints.hpp"

#include <troupe/datasets/files.hpp>

#include "system/crypto.hpp"

namespace troupe::train {

std::string fingerprint_of_files(const std::vector<std::string>& files) {
  constexpr std::size_t piece_bytes = std::size_t{4} << 20U;
  troupe::detail::Sha256 hash;
  for (const std::string& name : files) {
    const datasets::InputFile file{name};
    for (std::uint64_t at = 0; at < file.size(); at += piece_bytes) {
      const std::string piece = file.read_some(at, piece_bytes);
      hash.add(std::as_bytes(std::span{piece}));
    }
  }
  return hash.finish_text();
}

std::string fingerprint_of_texts(const std::map<std::string, std::string>& texts) {
  troupe::detail::Sha256 hash;
  for (const auto& [name, text] : texts) hash.add(std::as_bytes(std::span{text}));
  return hash.finish_text();
}

std::string fingerprint_of_weights(const ModelSource& source, const ModelShape& shape) {
  const ParameterSource weights = source.weights();
  troupe::detail::Sha256 hash;
  for (const Layer& layer : model_layout(shape)) {
    for (const Parameter& parameter : layer) {
      std::vector<float> first(std::min<std::size_t>(parameter.size(), 1024));
      weights(parameter, 0, first);
      hash.add(std::as_bytes(std::span{first}));
    }
  }
  return hash.finish_text();
}

}  // namespace troupe::train
