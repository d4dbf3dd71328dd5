#include "registration.hpp"

#include <troupe/datasets/datasets.hpp>
#include <troupe/train/train.hpp>

namespace troupe::train {

void add_trainer_to(Registry& code) {
  datasets::add_to(code);
  add_gang_actor(code);
  add_generation(code);
  add_engine_actor(code);
  add_completion_operator(code);
  add_memory_probe(code);
  add_tokenizing(code);
  add_model_groups(code);
  add_corpus_steps(code);
}

}  // namespace troupe::train
