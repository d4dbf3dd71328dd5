// The names come from transformers' TrainingArguments and model configs, TRL's SFTConfig and PPOConfig,
// PEFT's LoraConfig, DeepSpeed's JSON config and nanoGPT.

#include "config/foreign_keys.hpp"

#include <array>

namespace troupe::train {
namespace {

// clang-format off
constexpr auto foreign_key_table = std::to_array<ForeignKey>({
    {"model_name_or_path pretrained_model_name_or_path base_model_name_or_path base_model model_name model_id "
     "model.name model.path init_from", "model.from"},
    {"model_revision revision", "model.from", "A revision follows the name, as in owner/name@revision."},
    {"model_type", "model.architecture"},
    {"num_hidden_layers num_layers n_layer n_layers", "model.layers"},
    {"num_attention_heads num_heads n_head n_heads", "model.heads"},
    {"num_key_value_heads num_kv_heads n_kv_heads", "model.kv_heads"},
    {"hidden_size n_embd d_model", "model.width"},
    {"intermediate_size n_inner", "model.inner_width"},
    {"max_position_embeddings n_positions n_ctx context_length", "model.context"},
    {"vocab_size", "model.vocabulary"},
    {"tie_word_embeddings", "model.tied_head"},

    {"r lora_r", "lora.rank"},
    {"target_modules lora_target_modules", "lora.targets"},
    {"use_peft use_lora peft_type peft_config", "lora.rank", "Giving a rank turns LoRA on."},
    {"adapter_name_or_path adapter_path peft_model_id", "lora.from"},

    {"train_file train_files train_dataset data_files data_path dataset_name dataset", "data.train",
     "It takes local files."},
    {"validation_file eval_file eval_dataset data.eval data.val", "data.validation"},
    {"dataset_text_field text_field", "data.text_column"},
    {"column_map column_mapping", "data.columns"},
    {"data.columns.prompt data.columns.completion data.columns.messages", "data.columns",
     R"(It is a whole table, as in {{prompt = "question"}}.)"},
    {"max_length max_seq_length max_seq_len seq_length seq_len block_size cutoff_len", "data.sequence_length"},
    {"tokenizer_name tokenizer_name_or_path processing_class", "data.tokenizer"},
    {"chat_template chat_template_path", "data.chat_format", "It takes the name of a format, not a template."},
    {"assistant_only_loss completion_only_loss", "data.chat_format",
     "With it, only the assistant's messages have a loss."},
    {"packing_strategy sample_packing", "data.packing", "It is true or false."},
    {"shuffle_dataset", "data.shuffle"},
    {"token_dtype data.dtype", "data.token_type"},

    {"lr max_lr warmup_max_lr", "optimizer.learning_rate"},
    {"min_lr", "optimizer.final_learning_rate"},
    {"min_lr_rate cos_min_ratio", "optimizer.final_learning_rate", "It is the rate itself, not a share of the peak."},
    {"lr_scheduler_type lr_scheduler scheduler scheduler.type", "optimizer.schedule"},
    {"warmup_ratio", "optimizer.warmup_share"},
    {"num_warmup_steps warmup_num_steps warmup_iters", "optimizer.warmup_steps"},
    {"adam_beta1 adam_beta2 beta1 beta2", "optimizer.betas", "It takes both, as in [0.9, 0.95]."},
    {"adam_epsilon eps", "optimizer.epsilon"},
    {"max_grad_norm gradient_clipping grad_clip clip_grad_norm", "optimizer.clip_norm"},
    {"optim optimizer.type", "optimizer.state",
     "The optimizer is always AdamW, and this key says how its state is stored."},
    {"dropout lora_dropout attention_dropout", "", "Troupe trains without dropout"},

    {"gradient_accumulation_steps gradient_accumulation grad_accum_steps grad_accum accumulate_grad_batches",
     "run.batch",
     "To accumulate gradients, set {0} to the sequences in a whole step, over all workers, and {1} to those "
     "that a worker holds at once.", "run.micro_batch"},
    {"per_device_train_batch_size per_gpu_train_batch_size train_micro_batch_size_per_gpu micro_batch_size",
     "run.micro_batch", "It is what a worker holds at once, and {1} is the whole step, over all workers.",
     "run.batch"},
    {"batch_size train_batch_size global_batch_size", "run.batch"},
    {"max_steps num_steps max_iters total_num_steps num_training_steps", "run.steps"},
    {"num_train_epochs num_epochs max_epochs", "run.epochs"},
    {"output_dir out_dir", "run.output"},
    {"save_steps save_interval save_every", "run.checkpoint_every"},
    {"save_strategy", "run.checkpoint_every", "It is a number of steps."},
    {"save_total_limit", "run.keep_checkpoints"},
    {"eval_steps eval_interval eval_every", "run.validate_every"},
    {"eval_strategy evaluation_strategy", "run.validate_every", "It is a number of steps."},
    {"do_eval", "data.validation", "Naming its files turns validation on."},
    {"load_best_model_at_end metric_for_best_model", "run.keep_best"},
    {"gradient_checkpointing activation_checkpointing partition_activations", "run.recompute"},
    {"dtype torch_dtype mixed_precision", "run.precision"},
    {"bf16 bf16.enabled", "run.precision", R"(Set it to "bf16".)"},
    {"fp16 fp16.enabled", "run.precision", R"(Its 16-bit format is "bf16".)"},
    {"bf16_master_weights_and_grads grad_accum_dtype", "optimizer.state", R"(Set it and {1} to "bf16".)", "run.precision"},
    {"communication_data_type reduce_dtype", "run.reduce_precision"},
    {"save_dtype", "run.export_precision"},
    {"stage zero_optimization", "run.zero_stage"},
    {"deepspeed fsdp", "run.zero_stage", "Sharding is built in, and stage 3 shards everything."},
    {"offload_optimizer offload_optimizer.device offload_param offload_param.device cpu_offload", "run.offload"},
    {"tp_size autotp_size tensor_parallel_size", "run.tensor_parallel"},
    {"world_size num_gpus num_processes nproc_per_node", "run.workers"},
    {"use_cpu no_cuda", "run.device", R"(Set it to "cpu".)"},
    {"device_map", "run.device"},
    {"data_seed", "run.seed", "It seeds both new weights and the shuffle."},
    {"resume_from_checkpoint resume", "", "to go on from the newest checkpoint, pass --resume"},
    {"logging_steps logging_strategy logging_dir steps_per_print report_to", "",
     "every step is logged, in the run's output folder"},

    {"kl_coef init_kl_coef ppo.beta", "ppo.kl_weight"},
    {"cliprange", "ppo.policy_clip"},
    {"cliprange_value", "ppo.value_clip"},
    {"lam", "ppo.lambda"},
    {"num_ppo_epochs ppo_epochs", "ppo.passes"},
    {"response_length ppo.max_new_tokens", "ppo.max_answer_tokens"},
    {"reward_model_path", "reward.from"},
    {"center_rewards_coefficient", "reward.centering"},
});
// clang-format on

}  // namespace

std::span<const ForeignKey> foreign_keys() { return foreign_key_table; }

}  // namespace troupe::train
