#include "registration.hpp"

#include <troupe/train/train.hpp>

namespace troupe::train {

void add_to(Registry& code) {
  add_trainer_to(code);
  rlhf::add_sequence_calls(code);
}

}  // namespace troupe::train
