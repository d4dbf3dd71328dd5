#include <troupe/train/dpo.hpp>

#include "post_training/post_training_config.hpp"

namespace troupe::train::dpo {
namespace {

// clang-format off
constexpr auto dpo_keys = std::to_array<OwnConfigKey<Config>>({
    {"dpo.beta", [](Config& c, const Setting& s) { c.beta = s.number(); }},
    {"dpo.loss", [](Config& c, const Setting& s) { c.loss = s.choice<Loss>({"sigmoid", "hinge", "ipo"}); }},
});
// clang-format on

}  // namespace

Config read_config(const std::filesystem::path& file, const std::vector<std::string>& overrides) {
  return read_post_training_config<Config>(file, overrides, "dpo", dpo_keys);
}

}  // namespace troupe::train::dpo
