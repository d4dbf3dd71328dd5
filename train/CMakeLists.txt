find_package(nlohmann_json 3 REQUIRED)
find_package(tomlplusplus REQUIRED)

# Modules, the sharded optimizer, and how a model is divided among ranks. They run on any Device and Collective.
troupe_library(train_nn
  src/nn/graph.cpp
  src/nn/host_transfers.cpp
  src/nn/memory_plan.cpp
  src/nn/model.cpp
  src/nn/modules.cpp
  src/nn/program.cpp
  src/nn/schedule.cpp
  src/nn/workspace.cpp
  src/nn/ops/attention.cpp
  src/nn/ops/elementwise.cpp
  src/nn/ops/embedding.cpp
  src/nn/ops/linear.cpp
  src/nn/ops/losses.cpp
  src/nn/ops/low_rank.cpp
  src/nn/ops/normalize.cpp
  src/parallel/parts.cpp
  src/parallel/tensor_parallel.cpp
  src/parameters.cpp
  src/schedule.cpp
  src/zero/adam_state.cpp
  src/zero/flat_layer.cpp
  src/zero/gradients.cpp
  src/zero/host_collective.cpp
  src/zero/layer_shards.cpp
  src/zero/optimizer.cpp
  src/zero/parameter_group.cpp
  src/zero/weights.cpp)
target_include_directories(troupe_train_nn PRIVATE src)
target_link_libraries(troupe_train_nn PUBLIC Troupe::compute_interface)

# The model families, and one rank's steps with them. It needs no cluster.
troupe_library(train_engine
  src/engine/distinct_rows.cpp
  src/engine/engine.cpp
  src/engine/pass_plan.cpp
  src/files/json.cpp
  src/models/family.cpp
  src/models/language_model.cpp
  src/models/llama_block.cpp
  src/models/llama_config.cpp
  src/models/rotary.cpp
  src/models/shape_rules.cpp)
troupe_register_files(troupe_train_engine src/models/families families troupe::train Families)
target_sources(troupe_train_engine PRIVATE ${registered_files})
target_include_directories(troupe_train_engine PRIVATE src)
target_link_libraries(troupe_train_engine
  PUBLIC Troupe::train_nn
  PRIVATE fmt::fmt $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

# Configs, tokenizers, model folders, checkpoints and the inference engine: all else that needs no cluster.
troupe_library(train_local
  src/backend.cpp
  src/checkpoint/checkpoint_files.cpp
  src/checkpoint/checkpoint_tools.cpp
  src/checkpoint/checkpoints.cpp
  src/checkpoint/manifest.cpp
  src/config/config_file.cpp
  src/config/config_keys.cpp
  src/config/config_rules.cpp
  src/config/data_keys.cpp
  src/config/foreign_keys.cpp
  src/config/key_suggestions.cpp
  src/files/adapter.cpp
  src/files/fingerprints.cpp
  src/files/hugging_face.cpp
  src/files/metrics_lines.cpp
  src/files/model_source.cpp
  src/files/model_weights.cpp
  src/files/output_file.cpp
  src/files/paths.cpp
  src/files/remote_log.cpp
  src/files/safetensors.cpp
  src/files/scalar_log.cpp
  src/generation/generator.cpp
  src/inference/batcher.cpp
  src/inference/completion.cpp
  src/inference/engine_plan.cpp
  src/inference/inference_model.cpp
  src/inference/local_engine.cpp
  src/inference/model_runner.cpp
  src/inference/page_allocator.cpp
  src/inference/request_rules.cpp
  src/inference/resident_parameters.cpp
  src/inference/scheduler.cpp
  src/inference/stacked_adapters.cpp
  src/inference/text_stream.cpp
  src/parallel/model_split.cpp
  src/parallel/split_sharding.cpp
  src/tensor_split.cpp)
target_include_directories(troupe_train_local PRIVATE src)
target_link_libraries(troupe_train_local
  PUBLIC Troupe::train_engine TroupeDependency::msgpack troupe_system
  PRIVATE Troupe::compute Troupe::cuda Troupe::dataset_files Troupe::machine fmt::fmt tomlplusplus::tomlplusplus
          $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

# Gangs, the trainer, and inference on actors.
troupe_library(trainer
  src/batch/complete_file.cpp
  src/batch/completion_operator.cpp
  src/batch/progress_folder.cpp
  src/batch/prompt_rows.cpp
  src/gang.cpp
  src/gang/gang_actor.cpp
  src/gang/marker_file.cpp
  src/gang/member.cpp
  src/gang/proportions.cpp
  src/gang/restarts.cpp
  src/gang/run_watcher.cpp
  src/generation/device_actors.cpp
  src/language/corpus_steps.cpp
  src/language/evaluate.cpp
  src/language/language_modelling.cpp
  src/language/pass_reader.cpp
  src/language/starting_model.cpp
  src/pool/engine_actor.cpp
  src/pool/engine_pool.cpp
  src/pool/replica_placement.cpp
  src/pool/replica_set.cpp
  src/pool/replica_supervisor.cpp
  src/pool/router.cpp
  src/trainer/checkpoint_manager.cpp
  src/trainer/job_metrics.cpp
  src/trainer/memory_check.cpp
  src/trainer/model_group.cpp
  src/trainer/model_plan.cpp
  src/trainer/rank_model.cpp
  src/trainer/rank_shares.cpp
  src/trainer/registration.cpp
  src/trainer/run_folder.cpp
  src/trainer/run_notices.cpp
  src/trainer/trainer.cpp)
target_include_directories(troupe_trainer PRIVATE src)
target_link_libraries(troupe_trainer
  PUBLIC Troupe::compute Troupe::datasets Troupe::train_local
  PRIVATE Troupe::cuda Troupe::gpu fmt::fmt $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

# All of training: the libraries above, RLHF, DPO and GRPO.
troupe_library(train
  src/post_training/built_in_rewards.cpp
  src/post_training/completion_log.cpp
  src/post_training/dpo.cpp
  src/post_training/dpo_config.cpp
  src/post_training/dpo_loss.cpp
  src/post_training/grpo.cpp
  src/post_training/grpo_config.cpp
  src/post_training/grpo_loss.cpp
  src/post_training/grpo_prompts.cpp
  src/post_training/grpo_scoring.cpp
  src/post_training/policy.cpp
  src/post_training/post_training_config.cpp
  src/post_training/reward_command.cpp
  src/post_training/rewards.cpp
  src/post_training/rollout_engines.cpp
  src/registration.cpp
  src/rlhf/inputs.cpp
  src/rlhf/loss_batch.cpp
  src/rlhf/objectives.cpp
  src/rlhf/phase_algorithm.cpp
  src/rlhf/phase_runner.cpp
  src/rlhf/pipeline.cpp
  src/rlhf/ppo_phase.cpp
  src/rlhf/preferences.cpp
  src/rlhf/rank_sequences.cpp
  src/rlhf/reward_phase.cpp
  src/rlhf/rlhf_config.cpp
  src/rlhf/row_algorithm.cpp
  src/rlhf/sequence_calls.cpp
  src/rlhf/sft_phase.cpp)
target_include_directories(troupe_train PRIVATE src)
target_link_libraries(troupe_train
  PUBLIC Troupe::trainer
  PRIVATE Troupe::cuda fmt::fmt tomlplusplus::tomlplusplus $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

# A step's time is spent in the kernels.
troupe_optimize_for_compile_time(troupe_trainer troupe_train)

add_subdirectory(src/chat)
add_subdirectory(src/data)
add_subdirectory(src/hub)
add_subdirectory(src/tokenizer)
