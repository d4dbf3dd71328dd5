#include "caller/call.hpp"

#include <algorithm>

namespace troupe::detail {
namespace {

// Past these a result is not rebuildable, so that a long loop does not keep its whole history.
constexpr std::size_t deepest_lineage = 1000;
constexpr std::uint64_t heaviest_lineage = std::uint64_t{1} << 30U;

std::uint64_t size_of(const Payload& value) { return value.block ? value.block->size : value.bytes.size(); }

}  // namespace

std::shared_ptr<const Recipe> recipe_for(const CallSpec& spec) {
  if (!spec.demand || spec.retries == 0) return nullptr;
  auto recipe = std::make_shared<Recipe>(Recipe{.spec = spec});
  recipe->spec.target = nullptr;  // A result does not keep its placement group reserved.
  std::uint64_t own_bytes = 0;
  for (std::size_t i = 0; i < spec.inputs.size(); ++i) {
    const ObjectRef& future = spec.inputs[i].future;
    if (!future || !future->recipe) {
      own_bytes += size_of(future ? future->value : spec.inputs[i].literal);
      continue;
    }
    recipe->ancestors.push_back({i, future, future->recipe});
    recipe->depth = std::max(recipe->depth, future->recipe->depth + 1);
    recipe->kept_bytes = std::max(recipe->kept_bytes, future->recipe->kept_bytes);
    recipe->spec.inputs[i].future = nullptr;
  }
  recipe->kept_bytes += own_bytes;
  if (recipe->depth > deepest_lineage || recipe->kept_bytes > heaviest_lineage) return nullptr;
  return recipe;
}

}  // namespace troupe::detail
