#include "api_code.hpp"

#include <troupe/train/train.hpp>

#include "support/cluster.hpp"

namespace troupe::testing {

void register_code(Registry& code) {
  train::add_to(code);
  add_runtime_limits_code(code);
  add_trainer_limits_code(code);
}

}  // namespace troupe::testing
