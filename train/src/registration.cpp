#include "registration.hpp"

#include <troupe/train/train.hpp>

namespace troupe::train {

void add_to(Registry& code) {
  add_trainer_to(code);
  rlhf::add_sequence_calls(code);
  dpo::add_to(code);
  grpo::add_to(code);
}

}  // namespace troupe::train
