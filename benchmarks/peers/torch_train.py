"""PyTorch's training speed on the workloads below, as one JSON object on standard output.

torch_train.py --model mini --mode ddp --workers 2 [--compile] [--bf16] [--device cuda]
"""

import argparse
import json
import os
import resource
import statistics
import tempfile
import time

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformers import GPT2Config, GPT2LMHeadModel

# name: (model shape, sequence length, sequences in a global batch)
WORKLOADS = {
    "mini": (dict(n_layer=4, n_head=4, n_embd=256, vocab_size=256, n_positions=256), 256, 16),
    "gpt2": (dict(n_layer=12, n_head=12, n_embd=768, vocab_size=50257, n_positions=1024), 256, 4),
    "gpt2-gpu": (dict(n_layer=12, n_head=12, n_embd=768, vocab_size=50257, n_positions=1024), 1024, 32),
}
WARMUP_STEPS = 3


def build(args: argparse.Namespace, shape: dict[str, int]) -> torch.nn.Module:
    config = GPT2Config(
        **shape,
        resid_pdrop=0,
        embd_pdrop=0,
        attn_pdrop=0,
        use_cache=False,
        activation_function="gelu_pytorch_tanh",
        bos_token_id=0,
        eos_token_id=0,
    )
    model = GPT2LMHeadModel(config).to(args.device)
    if args.mode == "ddp":
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    elif args.mode == "fsdp":
        mesh = init_device_mesh(args.device, (args.workers,))
        for block in model.transformer.h:
            fully_shard(block, mesh=mesh)
        fully_shard(model, mesh=mesh)
    return torch.compile(model) if args.compile else model


def run(rank: int, args: argparse.Namespace, rendezvous: str) -> None:
    shape, length, batch = WORKLOADS[args.model]
    torch.set_num_threads(max(1, (os.cpu_count() or 1) // args.workers))
    if args.device == "cuda":
        torch.cuda.set_device(rank)
    if args.mode != "single":
        backend = "nccl" if args.device == "cuda" else "gloo"
        dist.init_process_group(backend, f"file://{rendezvous}", rank=rank, world_size=args.workers)
    model = build(args, shape)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, fused=True)

    seconds = []
    for _ in range(WARMUP_STEPS + args.steps):
        tokens = torch.randint(shape["vocab_size"], (batch // args.workers, length), device=args.device)
        start = time.perf_counter()
        with torch.autocast(args.device, torch.bfloat16, enabled=args.bf16):
            loss = model(tokens, labels=tokens).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if args.device == "cuda":
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)

    if rank == 0:
        print(
            json.dumps(
                {
                    "peer": f"torch {torch.__version__}",
                    **vars(args),
                    "tokens_per_s": round(batch * length / statistics.median(seconds[WARMUP_STEPS:])),
                    "peak_rss_mib_per_worker": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
                }
            )
        )
    if args.mode != "single":
        dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=WORKLOADS, default="mini")
    parser.add_argument("--mode", choices=["single", "ddp", "fsdp"], default="single")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--steps", type=int, default=7)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--bf16", action="store_true")
    args = parser.parse_args()
    if args.mode == "single" and args.workers != 1:
        parser.error("--mode single takes one worker")
    with tempfile.TemporaryDirectory() as folder:
        mp.spawn(run, (args, f"{folder}/rendezvous"), nprocs=args.workers)


if __name__ == "__main__":
    main()
