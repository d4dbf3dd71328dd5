"""Writes a model of `transformers` for llama.cpp, with its matrices in the model's precision."""

import json
from pathlib import Path

import gguf
import torch
from transformers import PreTrainedModel


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path, end_token: int) -> None:
    """SmolLM2's kind, which llama.cpp's server needs to spell the tokens."""
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    special = {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    kinds = gguf.TokenType
    writer.add_token_types(
        [kinds.CONTROL if id in special else kinds.NORMAL for id in range(len(vocabulary))]
    )
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_eos_token_id(end_token)


def as_llama_cpp_holds(name: str, values: torch.Tensor, head_width: int) -> torch.Tensor:
    if ".h." in name and values.dim() == 2:
        return values.T.contiguous()
    if name.endswith(("q_proj.weight", "k_proj.weight")):  # It turns neighbouring pairs, and not halves.
        return values.unflatten(0, (-1, 2, head_width // 2)).transpose(1, 2).flatten(0, 2).contiguous()
    return values


def write_gguf(model: PreTrainedModel, file: Path, tokenizer_folder: Path | None = None) -> None:
    """For GPT-2 and Llama."""
    config = model.config
    is_llama = config.model_type == "llama"
    writer = gguf.GGUFWriter(file, config.model_type)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size if is_llama else 4 * config.hidden_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_vocab_size(config.vocab_size)
    if is_llama:
        writer.add_head_count_kv(config.num_key_value_heads)
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)
        writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    else:
        writer.add_layer_norm_eps(config.layer_norm_epsilon)
    if tokenizer_folder:
        add_tokenizer(writer, tokenizer_folder, config.eos_token_id)
    else:
        writer.add_tokenizer_model("none")

    architecture = gguf.MODEL_ARCH.LLAMA if is_llama else gguf.MODEL_ARCH.GPT2
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    head_width = config.hidden_size // config.num_attention_heads
    for name, parameter in model.named_parameters():
        values = as_llama_cpp_holds(name, parameter.detach().float(), head_width).numpy()
        narrow = model.dtype == torch.bfloat16 and parameter.dim() == 2 and "wpe" not in name
        kind = gguf.GGMLQuantizationType.BF16 if narrow else gguf.GGMLQuantizationType.F32
        stored = names.get_name(name, try_suffixes=(".weight", ".bias"))
        writer.add_tensor(stored, gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
