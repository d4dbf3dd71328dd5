#include "config/config_rules.hpp"
#include "config/requirements.hpp"

namespace troupe::train {
namespace {

void check_llama(const ModelShape& shape, const ShapeNames& names) {
  if (shape.heads % shape.key_value_heads() != 0) {
    throw InvalidArgument{fmt::format("{} is {}, which {} ({}) does not divide", names.heads, shape.heads,
                                      names.kv_heads, shape.kv_heads)};
  }
  require_within("the width of a head", shape.width_per_head(), 1, most_elements_a_side / shape.heads);
  if (shape.width_per_head() % 2 != 0) {
    throw InvalidArgument{
        fmt::format("each head is {} wide ({} / {}), and rotary positions need an even width",
                    shape.width_per_head(), names.width, names.heads)};
  }
  const RotaryShape& rotary = shape.rotary;
  require_that(std::isfinite(rotary.base) && rotary.base > 1, names.rotary_base, rotary.base,
               "finite, and above 1");
  require_that(std::isfinite(rotary.factor) && rotary.factor > 0, "the rotary scaling's factor",
               rotary.factor, "finite, and above 0");
  require_that(rotary.few_turns > 0 && rotary.few_turns <= rotary.many_turns,
               "the rotary scaling's lower bound", rotary.few_turns, "above 0, and at most its upper bound");
}

}  // namespace

void check_shape(const ModelShape& shape, const ShapeNames& names) {
  require_within(names.layers, shape.layers, 1, most_layers);
  require_within(names.heads, shape.heads, 1, most_elements_a_side);
  require_within(names.width, shape.width, 1, most_elements_a_side / 4);
  require_within(names.context, shape.context, 1, most_elements_a_side);
  require_within(names.vocabulary, shape.vocabulary, 1, most_elements_a_side);
  require_within("the feed-forward width", shape.feed_forward_width(), 1, most_elements_a_side);
  require_within("the sliding window", shape.sliding_window, 0, INT32_MAX);
  require_that(shape.norm_epsilon > 0, "the layer norm's epsilon", shape.norm_epsilon, "above 0");
  if (shape.head_width == 0 && shape.width % shape.heads != 0) {
    throw InvalidArgument{fmt::format("{} is {}, which {} ({}) does not divide", names.width, shape.width,
                                      names.heads, shape.heads)};
  }
  if (shape.is_llama()) {
    check_llama(shape, names);
  } else if (shape.kv_heads != 0 || shape.head_width != 0 || !shape.tied_head ||
             shape.rotary != RotaryShape{}) {
    throw InvalidArgument{
        R"(model.kv_heads, model.tied_head and model.rope_theta need model.architecture = "llama")"};
  }
}

}  // namespace troupe::train
