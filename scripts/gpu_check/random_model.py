"""Writes a Llama with random bf16 weights as a model folder. It takes seconds, and needs no PyTorch."""

import json
import math
import random
import struct
from dataclasses import dataclass
from pathlib import Path

from training import Settings

BF16_BYTES = 2
BF16_ONE = b"\x80\x3f"
RANDOM_VALUES = 262_147  # Each matrix repeats this many. It is a prime, so that the rows all differ.


@dataclass(frozen=True)
class RandomLlama:
    """The fields are those of a config's [model]. The head is tied to the embedding."""

    layers: int
    heads: int
    kv_heads: int
    width: int
    inner_width: int
    context: int
    vocabulary: int
    rope_theta: int

    @classmethod
    def of(cls, model: Settings) -> "RandomLlama":
        return cls(**{key: value for key, value in model.items() if isinstance(value, int)})

    @property
    def key_width(self) -> int:
        return self.width // self.heads * self.kv_heads

    def tensor_shapes(self) -> dict[str, list[int]]:
        width, inner = self.width, self.inner_width
        block = {
            "input_layernorm": [width],
            "self_attn.q_proj": [width, width],
            "self_attn.k_proj": [self.key_width, width],
            "self_attn.v_proj": [self.key_width, width],
            "self_attn.o_proj": [width, width],
            "post_attention_layernorm": [width],
            "mlp.gate_proj": [inner, width],
            "mlp.up_proj": [inner, width],
            "mlp.down_proj": [width, inner],
        }
        shapes = {"model.embed_tokens.weight": [self.vocabulary, width], "model.norm.weight": [width]}
        for layer in range(self.layers):
            shapes |= {f"model.layers.{layer}.{name}.weight": shape for name, shape in block.items()}
        return shapes

    def bytes_read_by_pass(self, cached_tokens: int) -> int:
        """The least that a decoding pass reads: each weight, and each cached key and value."""
        weights = sum(math.prod(shape) for shape in self.tensor_shapes().values())
        return BF16_BYTES * (weights + cached_tokens * self.layers * 2 * self.key_width)

    def write(self, folder: Path) -> None:
        config = {
            "model_type": "llama",
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "hidden_size": self.width,
            "intermediate_size": self.inner_width,
            "max_position_embeddings": self.context,
            "vocab_size": self.vocabulary,
            "rope_theta": self.rope_theta,
            "rms_norm_eps": 1e-5,
            "tie_word_embeddings": True,
        }
        (folder / "config.json").write_text(json.dumps(config))
        write_safetensors(folder / "model.safetensors", self.tensor_shapes())


def write_safetensors(file: Path, shapes: dict[str, list[int]]) -> None:
    """A vector is a norm's weight, and holds ones. A matrix is random, since a GPU is faster on zeros."""
    sizes = {name: BF16_BYTES * math.prod(shape) for name, shape in shapes.items()}
    entries, offset = {}, 0
    for name, shape in shapes.items():
        entries[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [offset, offset + sizes[name]]}
        offset += sizes[name]
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)

    draw = random.Random(1)
    values = b"".join(struct.pack("<f", draw.gauss(0, 0.02))[2:] for _ in range(RANDOM_VALUES))
    with file.open("wb") as output:
        output.write(struct.pack("<Q", len(header)) + header)
        for name, shape in shapes.items():
            start = BF16_BYTES * draw.randrange(RANDOM_VALUES)
            pattern = BF16_ONE * shape[0] if len(shape) == 1 else values[start:] + values[:start]
            for written in range(0, sizes[name], len(pattern)):
                output.write(pattern[: sizes[name] - written])
