# One rank's model and sharded step. It needs no cluster, and runs on any Device and Collective.
troupe_library(train_engine
  src/engine.cpp
  src/generation/decoder.cpp
  src/model/language_head.cpp
  src/model/layout.cpp
  src/model/parameters.cpp
  src/model/resident_parameters.cpp
  src/model/rotary.cpp
  src/model/trunk.cpp
  src/schedule.cpp
  src/zero/flat_layer.cpp
  src/zero/host_exchange.cpp
  src/zero/optimizer.cpp
  src/zero/sharded_parameters.cpp)
target_include_directories(troupe_train_engine PRIVATE src)
target_link_libraries(troupe_train_engine PUBLIC Troupe::compute_interface)

find_package(nlohmann_json 3 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(tomlplusplus REQUIRED)

# Configs, tokenizers, model folders, checkpoints and generation: all else that needs no cluster.
troupe_library(train_local
  src/backend.cpp
  src/checkpoint/checkpoint_files.cpp
  src/checkpoint/checkpoint_tools.cpp
  src/checkpoint/checkpoints.cpp
  src/checkpoint/manifest.cpp
  src/checkpoint/sha256.cpp
  src/config/config_file.cpp
  src/config/config_keys.cpp
  src/config/config_rules.cpp
  src/config/data_keys.cpp
  src/files/hugging_face.cpp
  src/files/json.cpp
  src/files/metrics_lines.cpp
  src/files/model_config.cpp
  src/files/output_file.cpp
  src/files/safetensors.cpp
  src/files/scalar_log.cpp
  src/generation/generator.cpp
  src/generation/model_split.cpp
  src/generation/sampling.cpp
  src/generation/split_projectors.cpp
  src/tensor_split.cpp)
target_include_directories(troupe_train_local PRIVATE src)
target_link_libraries(troupe_train_local
  PUBLIC Troupe::train_engine
  PRIVATE Troupe::compute Troupe::cuda Troupe::dataset_files fmt::fmt OpenSSL::Crypto tomlplusplus::tomlplusplus
          $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

# Gangs, the trainer and generation on actors.
troupe_library(trainer
  src/gang.cpp
  src/gang/gang_actor.cpp
  src/gang/member.cpp
  src/gang/proportions.cpp
  src/gang/restarts.cpp
  src/gang/run_watcher.cpp
  src/gang/shared_folder.cpp
  src/generation/device_actors.cpp
  src/trainer/memory_check.cpp
  src/trainer/rank_loop.cpp
  src/trainer/rank_shares.cpp
  src/trainer/run_folder.cpp
  src/trainer/share_reader.cpp
  src/trainer/trainer.cpp)
target_include_directories(troupe_trainer PRIVATE src)
target_link_libraries(troupe_trainer
  PUBLIC Troupe::compute Troupe::datasets Troupe::train_local
  PRIVATE Troupe::gpu fmt::fmt)
troupe_optimize_for_compile_time(troupe_trainer)  # A step's time is spent in the engine.

# All of training: the libraries above, and RLHF.
troupe_library(train
  src/registration.cpp
  src/rlhf/course.cpp
  src/rlhf/exercise.cpp
  src/rlhf/inputs.cpp
  src/rlhf/model_group.cpp
  src/rlhf/objectives.cpp
  src/rlhf/phase_runner.cpp
  src/rlhf/pipeline.cpp
  src/rlhf/ppo_phase.cpp
  src/rlhf/preferences.cpp
  src/rlhf/reward_phase.cpp
  src/rlhf/rlhf_config.cpp
  src/rlhf/sft_phase.cpp
  src/rlhf/token_model.cpp)
target_include_directories(troupe_train PRIVATE src)
target_link_libraries(troupe_train
  PUBLIC Troupe::trainer
  PRIVATE fmt::fmt tomlplusplus::tomlplusplus $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

add_subdirectory(src/chat)
add_subdirectory(src/data)
add_subdirectory(src/hub)
add_subdirectory(src/tokenizer)
