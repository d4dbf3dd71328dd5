#include <troupe/train/train.hpp>

#include "training_commands.hpp"

namespace troupe::cli {

const Registry& training_code() {
  static const Registry code = [] {
    Registry registry;
    train::add_trainer_to(registry);
    return registry;
  }();
  return code;
}

}  // namespace troupe::cli
