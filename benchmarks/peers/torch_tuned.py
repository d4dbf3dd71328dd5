"""Training or decoding in PyTorch on one GPU, as a speed-minded user writes it. Prints one JSON object.

    torch_tuned.py train gpt2|llama-1b
    torch_tuned.py decode llama-1b --batch N

Training has a padded vocabulary, compiled blocks and loss, cuDNN attention, bf16 autocast and fused AdamW.
Decoding has bf16 weights, a static cache, compiled blocks, and one CUDA graph for a whole pass.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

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


class Cache(NamedTuple):
    """One layer's keys and values, each of [batch, heads, positions, width]."""

    keys: Tensor
    values: Tensor
    position: Tensor  # Of the token that is being decoded. All layers share it.


def attend_to_cache(q: Tensor, k: Tensor, v: Tensor, cache: Cache) -> Tensor:
    cache.keys[:, :, cache.position], cache.values[:, :, cache.position] = k, v
    seen = (torch.arange(cache.keys.size(2), device=q.device) <= cache.position)[None, None, None]
    # The query heads of a group go in as rows, so that their keys and values are read once.
    grouped = q.reshape(q.size(0), k.size(1), -1, q.size(3))
    return F.scaled_dot_product_attention(grouped, cache.keys, cache.values, seen).reshape(q.shape)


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

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, cache: Cache | None) -> Tensor:
        shape = self.shape
        qkv = self.qkv(self.norm_1(x)).unflatten(-1, (-1, shape.width // shape.heads)).transpose(1, 2)
        q, k, v = qkv.split([shape.heads, shape.kv_heads, shape.kv_heads], 1)
        if shape.llama:
            q, k = rotate(q, cos, sin), rotate(k, cos, sin)
        if cache is None:
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=shape.llama)
        else:
            mixed = attend_to_cache(q, k, v, cache)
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

    def forward(self, tokens: Tensor, caches: list[Cache] | None = None) -> Tensor:
        x = self.tokens(tokens).bfloat16()
        if self.positions:
            x = x + self.positions.weight.bfloat16()
        angles = self.angles[caches[0].position] if caches else self.angles
        cos, sin = angles.cos(), angles.sin()
        for index, block in enumerate(self.blocks):
            x = block(x, cos, sin, caches[index] if caches else None)
        return x


def training_rate(shape: Shape, steps: int, device: str) -> float:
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


def warm_up_and_capture(work: Callable[[], None], device: str) -> Callable[[], None]:
    """Runs `work` WARMUP_STEPS times. On a GPU, returns what replays it as a CUDA graph."""
    if device == "cpu":
        for _ in range(WARMUP_STEPS):
            work()
        return work
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(WARMUP_STEPS):
            work()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    replay: Callable[[], None] = graph.replay
    return replay


@torch.no_grad()
def decoding_rate(shape: Shape, batch: int, prompt_tokens: int, steps: int, device: str) -> float:
    """Reading the prompts is not timed, so the caches start with random numbers in their place."""
    length = max(prompt_tokens + steps, WARMUP_STEPS)
    model = Model(replace(shape, length=length)).bfloat16()
    tokens, position = torch.randint(shape.vocabulary, (batch, 1)), torch.tensor([0])

    def table() -> Tensor:
        return torch.randn(batch, shape.kv_heads, length, shape.width // shape.heads, dtype=torch.bfloat16)

    caches = [Cache(table(), table(), position) for _ in model.blocks]

    def add_token() -> None:
        tokens.copy_(F.linear(model.norm(model(tokens, caches)), model.tokens.weight).argmax(-1))
        position.add_(1)

    run_pass = warm_up_and_capture(add_token, device)
    position.fill_(prompt_tokens)
    seconds = []
    for _ in range(steps):
        start = time.perf_counter()
        run_pass()
        tokens.cpu()  # A server needs each token as it comes. This also waits for the pass.
        seconds.append(time.perf_counter() - start)
    return batch / statistics.median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="work", required=True)
    train, decode = commands.add_parser("train"), commands.add_parser("decode")
    train.add_argument("model", choices=SHAPES)
    train.add_argument("--steps", type=int, default=20)
    decode.add_argument("model", choices=["llama-1b"])
    decode.add_argument("--batch", type=int, default=1, help="how many requests run together")
    decode.add_argument("--prompt-tokens", type=int, default=128)
    decode.add_argument("--steps", type=int, default=256, help="each adds a token to each request")
    for command in (train, decode):
        command.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
        command.add_argument("--tiny", action="store_true", help="shrink the model, for a rehearsal")
    args = parser.parse_args()
    torch.set_default_device(args.device)
    shape = tiny(SHAPES[args.model]) if args.tiny else SHAPES[args.model]
    if args.work == "train":
        rate = training_rate(shape, args.steps, args.device)
    else:
        rate = decoding_rate(shape, args.batch, args.prompt_tokens, args.steps, args.device)
    print(json.dumps({"peer": f"torch {torch.__version__}", **vars(args), "tokens_per_s": round(rate, 2)}))


if __name__ == "__main__":
    main()
