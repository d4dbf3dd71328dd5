"""Saves a Llama with random weights, and Llama 3.2's rotary scaling, as a Hugging Face model folder."""

import argparse
import json

import torch
from transformers import LlamaConfig, LlamaForCausalLM


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("shape", type=json.loads, help="the [model] section of a Troupe config, as JSON")
    parser.add_argument("--device", default="cpu", help="where the weights are drawn")
    args = parser.parse_args()
    shape = args.shape
    config = LlamaConfig(
        num_hidden_layers=shape["layers"],
        num_attention_heads=shape["heads"],
        num_key_value_heads=shape["kv_heads"],
        hidden_size=shape["width"],
        intermediate_size=shape.get("inner_width", 4 * shape["width"]),
        vocab_size=shape["vocabulary"],
        max_position_embeddings=131072,
        rms_norm_eps=1e-5,
        tie_word_embeddings=True,
        rope_parameters={
            "rope_type": "llama3",
            "rope_theta": 500000.0,
            "factor": 32.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 8192,
        },
    )
    torch.manual_seed(1)
    with torch.device(args.device):
        model = LlamaForCausalLM(config)
    # In fp32. Weights that start on bf16's grid would all round a small update away, and lag behind fp32.
    model.save_pretrained(args.folder)


if __name__ == "__main__":
    main()
