#pragma once

#include <troupe/runtime/context.hpp>
#include <troupe/runtime/registry.hpp>

namespace troupe::train {

/// The parts of `add_to`.
void add_gang_actor(Registry& code);
void add_generation(Registry& code);
void add_engine_actor(Registry& code);
void add_completion_operator(Registry& code);
void add_memory_probe(Registry& code);
void add_tokenizing(Registry& code);
void add_model_groups(Registry& code);
void add_corpus_steps(Registry& code);
namespace rlhf {
void add_sequence_calls(Registry& code);
}
namespace dpo {
void add_to(Registry& code);
}
namespace grpo {
void add_to(Registry& code);
}

/// Throws Unregistered, saying what to do, if the program has not called `add_to`.
void require_added(const Context& context);

}  // namespace troupe::train
