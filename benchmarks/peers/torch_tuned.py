"""Training in PyTorch on one GPU, as a speed-minded user writes it. Prints one JSON object.

It has a padded vocabulary, compiled blocks and loss, cuDNN attention, bf16 autocast and fused AdamW.
"""

import argparse
import json
import statistics
import time
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

WARMUP_STEPS = 3


@dataclass(frozen=True)
class Shape:
    llama: bool
    layers: int
    width: int
    heads: int
    kv_heads: int
    inner: int
    vocabulary: int
    length: int
    batch: int


SHAPES = {
    "gpt2": Shape(False, 12, 768, 12, 12, 3072, 50304, 1024, 32),
    "llama-1b": Shape(True, 16, 2048, 32, 8, 8192, 128256, 2048, 8),
}


def tiny(shape: Shape) -> Shape:
    """For a rehearsal on the CPU."""
    return replace(shape, layers=2, width=8 * shape.heads, inner=64, vocabulary=320, length=16, batch=2)


def attention_backend(device: str) -> SDPBackend:
    return SDPBackend.CUDNN_ATTENTION if device == "cuda" else SDPBackend.MATH


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    low, high = x.chunk(2, -1)
    return torch.cat([low * cos - high * sin, high * cos + low * sin], -1).to(x.dtype)


class Block(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape, head, bias = shape, shape.width // shape.heads, not shape.llama
        norm = nn.RMSNorm if shape.llama else nn.LayerNorm
        self.norm_1, self.norm_2 = norm(shape.width, 1e-5), norm(shape.width, 1e-5)
        self.qkv = nn.Linear(shape.width, (shape.heads + 2 * shape.kv_heads) * head, bias)
        self.out = nn.Linear(shape.width, shape.width, bias)
        self.up = nn.Linear(shape.width, (2 if shape.llama else 1) * shape.inner, bias)
        self.down = nn.Linear(shape.inner, shape.width, bias)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        shape = self.shape
        qkv = self.qkv(self.norm_1(x)).unflatten(-1, (-1, shape.width // shape.heads)).transpose(1, 2)
        q, k, v = qkv.split([shape.heads, shape.kv_heads, shape.kv_heads], 1)
        if shape.llama:
            q, k = rotate(q, cos, sin), rotate(k, cos, sin)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=shape.llama)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        hidden = self.up(self.norm_2(x))
        if shape.llama:
            gate, value = hidden.chunk(2, -1)
            return x + self.down(F.silu(gate) * value)
        return x + self.down(F.gelu(hidden, approximate="tanh"))


class Model(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.tokens = nn.Embedding(shape.vocabulary, shape.width)
        nn.init.normal_(self.tokens.weight, std=0.02)
        self.positions = None if shape.llama else nn.Embedding(shape.length, shape.width)
        self.blocks = nn.ModuleList(Block(shape) for _ in range(shape.layers))
        self.norm = (nn.RMSNorm if shape.llama else nn.LayerNorm)(shape.width, 1e-5)
        half = shape.width // shape.heads // 2
        self.angles = torch.outer(torch.arange(shape.length), 5e5 ** (-torch.arange(half) / half))
        for block in self.blocks:
            block.compile(dynamic=False)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.tokens(tokens).bfloat16()
        if self.positions:
            x = x + self.positions.weight.bfloat16()
        cos, sin = self.angles.cos(), self.angles.sin()
        for block in self.blocks:
            x = block(x, cos, sin)
        return x


def tokens_per_second(shape: Shape, steps: int, device: str) -> float:
    model = Model(shape)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-4, fused=True)

    @torch.compile(dynamic=False)
    def loss_of(hidden: Tensor, targets: Tensor) -> Tensor:
        logits = F.linear(model.norm(hidden), model.tokens.weight)
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten())

    seconds = []
    for _ in range(WARMUP_STEPS + steps):
        tokens, targets = torch.randint(min(50000, shape.vocabulary), (2, shape.batch, shape.length))
        start = time.perf_counter()
        with torch.autocast(device, torch.bfloat16), sdpa_kernel(attention_backend(device)):
            loss = loss_of(model(tokens), targets)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        torch.get_device_module(device).synchronize()
        seconds.append(time.perf_counter() - start)
    return shape.batch * shape.length / statistics.median(seconds[WARMUP_STEPS:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=SHAPES)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--tiny", action="store_true", help="shrink the model, for a rehearsal")
    args = parser.parse_args()
    torch.set_default_device(args.device)
    shape = tiny(SHAPES[args.model]) if args.tiny else SHAPES[args.model]
    rate = tokens_per_second(shape, args.steps, args.device)
    print(json.dumps({"peer": f"torch {torch.__version__}", **vars(args), "tokens_per_s": round(rate)}))


if __name__ == "__main__":
    main()
