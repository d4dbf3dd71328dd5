"""What cuBLAS, cuDNN and a plain copy reach in bf16, at the sizes of torch_tuned.py's models.

A profile of a training step is read against these. Prints a JSON object for each piece of work.
"""

import argparse
import json
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch.nn.attention import sdpa_kernel
from torch_tuned import SHAPES, Shape, attention_backend, tiny

REPEATS = 10


def report(name: str, work: Callable[[], object], amount: float, unit: str) -> None:
    """`amount` is the bytes or operations of one run."""
    synchronize = torch.get_device_module(torch.get_default_device().type).synchronize
    work()
    synchronize()
    start = time.perf_counter()
    for _ in range(REPEATS):
        work()
    synchronize()
    seconds = (time.perf_counter() - start) / REPEATS
    print(json.dumps({"work": name, "ms": seconds * 1e3, "rate": amount / seconds / 1e9, "unit": unit}))


def time_matmul(model: str, rows: int, inner: int, columns: int) -> None:
    x, weight = torch.randn(rows, inner), torch.randn(columns, inner)
    name = f"{model}, matmul {rows} x {inner} x {columns}"
    report(name, lambda: F.linear(x, weight), 2 * rows * inner * columns, "GFLOP/s")


def time_attention(model: str, shape: Shape) -> None:
    head = shape.width // shape.heads
    q, k, v = (
        torch.randn(shape.batch, heads, shape.length, head, requires_grad=True)
        for heads in (shape.heads, shape.kv_heads, shape.kv_heads)
    )

    def forward_and_backward() -> None:
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=shape.llama)
        torch.autograd.grad(mixed, (q, k, v), q)

    # Two matmuls forward and five backward, each over the causal half.
    operations = 7 * shape.batch * shape.length**2 * shape.width
    report(f"{model}, a layer's attention and its gradients", forward_and_backward, operations, "GFLOP/s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--tiny", action="store_true", help="shrink the work, for a rehearsal")
    args = parser.parse_args()
    torch.set_default_device(args.device)
    torch.set_default_dtype(torch.bfloat16)

    source, target = torch.zeros(2, 1 << (16 if args.tiny else 29))
    report("copy, read and written", lambda: target.copy_(source), 2 * source.nbytes, "GB/s")
    for model, full_size in SHAPES.items():
        shape = tiny(full_size) if args.tiny else full_size
        for columns in (shape.inner, shape.vocabulary):
            time_matmul(model, shape.batch * shape.length, shape.width, columns)
        with sdpa_kernel(attention_backend(args.device)):
            time_attention(model, shape)


if __name__ == "__main__":
    main()
