"""Troupe's training speed and memory beside PyTorch's. Exits 1 if a target is missed.

    train_speed.py TROUPE [--model mini|gpt2] [--modes single ddp fsdp] [--zero-stage N...] [--steps N]
                   [--precision fp32|bf16] [--rounds N] [--save FILE]

Run it with a Python that has torch, transformers and psutil. The contenders take turns, and each ZeRO stage
is one of them. A rate is that of a run's median step. Memory is the resident peak of the largest process.
The limit is the rate at which matrix_limit.py would do a step's matrix arithmetic and nothing else.
The limit and the targets are those of fp32, so bf16 is held to neither.
"""

import argparse
import contextlib
import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from rounds import HERE, Figures, Results, Round, argument_parser, figures_of, take_rounds

# name: (layers, heads, width, context, vocabulary, sequences in a batch), as in peers/torch_train.py
WORKLOADS = {"mini": (4, 4, 256, 256, 256, 16), "gpt2": (12, 12, 768, 1024, 50257, 4)}
LENGTH = 256
WARMUP_STEPS = 3
WORKERS = 2


def flops_per_token(model: str) -> int:
    """A weight takes part in three products, and a causal query meets half of the keys and values."""
    layers, _, width, _, vocabulary, _ = WORKLOADS[model]
    return 6 * (layers * (12 * width + LENGTH) + vocabulary) * width


def limit(args: argparse.Namespace) -> Figures:
    gigaflops = float(subprocess.check_output([sys.executable, HERE / "matrix_limit.py"]))
    return {"limit_tokens_per_s": gigaflops * 1e9 / flops_per_token(args.model)}


def peak_mib_of(command: list[str]) -> float:
    """Runs a command, and returns the most memory that it or any process below it has held."""
    peak_kib = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as run:
        root = psutil.Process(run.pid)
        while run.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess, OSError):
                for process in [root, *root.children(recursive=True)]:
                    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
                    peak_kib = max(peak_kib, int(found[1]) if found else 0)
            time.sleep(0.5)
    if run.returncode != 0:
        sys.exit(f"{command[0]} failed")
    return peak_kib / 1024


def troupe(args: argparse.Namespace, stage: int) -> Figures:
    layers, heads, width, context, vocabulary, batch = WORKLOADS[args.model]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tokens = (random.randrange(vocabulary).to_bytes(2, "little") for _ in range(100_000))
        (folder / "tokens.bin").write_bytes(b"".join(tokens))
        (folder / "run.toml").write_text(
            f"model = {{ {layers=}, {heads=}, {width=}, {context=}, {vocabulary=} }}\n"
            f'data = {{ train = "tokens.bin", sequence_length = {LENGTH} }}\n'
            f'[run]\noutput = "out"\n{batch=}\nsteps = {WARMUP_STEPS + args.steps}\n'
            f'workers = {WORKERS}\nzero_stage = {stage}\nprecision = "{args.precision}"\n'
        )
        peak = peak_mib_of([args.troupe, "train", str(folder / "run.toml")])
        lines = (folder / "out/metrics.jsonl").read_text().splitlines()
    rate = statistics.median(json.loads(line)["tokens_per_s"] for line in lines[WARMUP_STEPS:])
    return {"tokens_per_s": rate, "worker_peak_mib": peak}


def pytorch(args: argparse.Namespace, mode: str) -> Figures:
    workers = 1 if mode == "single" else WORKERS
    options = [f"--model={args.model}", f"--mode={mode}", f"--workers={workers}", f"--steps={args.steps}"]
    options += ["--bf16"] if args.precision == "bf16" else []
    figures = figures_of(sys.executable, HERE / "peers/torch_train.py", *options)
    return {"tokens_per_s": figures["tokens_per_s"], "worker_peak_mib": figures["peak_rss_mib_per_worker"]}


def one_round(args: argparse.Namespace) -> Round:
    return {
        **({"onednn": limit(args)} if args.precision == "fp32" else {}),
        **{f"troupe_zero{stage}": troupe(args, stage) for stage in args.zero_stage},
        **{f"pytorch_{mode}": pytorch(args, mode) for mode in args.modes},
    }


def report(results: Results, args: argparse.Namespace, stage: int) -> None:
    """GPT-2 at stage 3 is held to FSDP. The rest are held to PyTorch's fastest mode and to the limit."""
    ours = f"troupe_zero{stage}"
    if args.precision == "bf16":
        results.report_ratio("tokens_per_s", ours=ours)
        return
    shares = [one[ours]["tokens_per_s"] / one["onednn"]["limit_tokens_per_s"] for one in results.rounds]
    if stage == 3 and args.model == "gpt2" and "fsdp" in args.modes:
        results.report_ratio("tokens_per_s", ours=ours)
        results.report(f"tokens_per_s: {ours} as a share of the limit", shares)
        speed, memory = (
            [one[ours][key] / one["pytorch_fsdp"][key] for one in results.rounds]
            for key in ("tokens_per_s", "worker_peak_mib")
        )
        results.report(f"tokens_per_s: {ours} against FSDP", speed, least=1.5)
        results.report(f"worker_peak_mib: {ours} as a share of FSDP's", memory, most=0.6)
    else:
        results.report_ratio("tokens_per_s", 1.35, ours)
        results.report(f"tokens_per_s: {ours} as a share of the limit", shares, least=0.85)


def main() -> None:
    modes = ["single", "ddp", "fsdp"]
    parser = argument_parser(__doc__)
    parser.add_argument("troupe", help="the troupe command")
    parser.add_argument("--model", choices=WORKLOADS, default="mini")
    parser.add_argument("--modes", nargs="+", choices=modes, default=modes)
    parser.add_argument("--zero-stage", type=int, nargs="+", default=[1, 3])
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--steps", type=int, default=7)
    args = parser.parse_args()

    results = take_rounds(f"train-{args.model}", lambda: one_round(args), args)
    for stage in args.zero_stage:
        report(results, args, stage)
    results.exit()


if __name__ == "__main__":
    main()
