"""Troupe's training speed and memory beside PyTorch's, as one JSON object. Exits 1 if a target is missed.

    train_speed.py TROUPE [--model mini|gpt2] [--modes single ddp fsdp] [--zero-stage N] [--rounds N]

Run it with a Python that has torch, transformers and psutil. The contenders take turns, since a shared
machine's speed drifts. Each figure is the median over the rounds of a run's median step, in tokens a second.
The limit is the rate at which matrix_limit.py would do a step's matrix arithmetic and nothing else.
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
from dataclasses import dataclass
from pathlib import Path

import psutil

# name: (layers, heads, width, context, vocabulary, sequences in a batch), as in peers/torch_train.py
WORKLOADS = {"mini": (4, 4, 256, 256, 256, 16), "gpt2": (12, 12, 768, 1024, 50257, 4)}
LENGTH = 256
WARMUP_STEPS = 3
WORKERS = 2
HERE = Path(__file__).parent


@dataclass
class Result:
    tokens_per_s: float
    peak_mib: float = 0  # Resident, in the largest process.


def flops_per_token(model: str) -> int:
    """A weight takes part in three products, and a causal query meets half of the keys and values."""
    layers, _, width, _, vocabulary, _ = WORKLOADS[model]
    return 6 * (layers * (12 * width + LENGTH) + vocabulary) * width


def limit(args: argparse.Namespace) -> Result:
    gigaflops = float(subprocess.check_output([sys.executable, HERE / "matrix_limit.py"]))
    return Result(gigaflops * 1e9 / flops_per_token(args.model))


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


def troupe(args: argparse.Namespace) -> Result:
    layers, heads, width, context, vocabulary, batch = WORKLOADS[args.model]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tokens = (random.randrange(vocabulary).to_bytes(2, "little") for _ in range(100_000))
        (folder / "tokens.bin").write_bytes(b"".join(tokens))
        (folder / "run.toml").write_text(
            f"model = {{ {layers=}, {heads=}, {width=}, {context=}, {vocabulary=} }}\n"
            f'data = {{ train = "tokens.bin", sequence_length = {LENGTH} }}\n'
            f'[run]\noutput = "out"\n{batch=}\nsteps = {WARMUP_STEPS + args.steps}\n'
            f"workers = {WORKERS}\nzero_stage = {args.zero_stage}\n"
        )
        peak = peak_mib_of([args.troupe, "train", str(folder / "run.toml")])
        lines = (folder / "out/metrics.jsonl").read_text().splitlines()
    return Result(statistics.median(json.loads(line)["tokens_per_s"] for line in lines[WARMUP_STEPS:]), peak)


def pytorch(args: argparse.Namespace, mode: str) -> Result:
    workers = 1 if mode == "single" else WORKERS
    options = [f"--model={args.model}", f"--mode={mode}", f"--workers={workers}", f"--steps={args.steps}"]
    output = subprocess.check_output(
        [sys.executable, str(HERE / "peers/torch_train.py"), *options], text=True
    )
    figures = json.loads(output.splitlines()[-1])
    return Result(figures["tokens_per_s"], figures["peak_rss_mib_per_worker"])


def main() -> None:
    modes = ["single", "ddp", "fsdp"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("troupe", help="the troupe command")
    parser.add_argument("--model", choices=WORKLOADS, default="mini")
    parser.add_argument("--modes", nargs="+", choices=modes, default=modes)
    parser.add_argument("--zero-stage", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=7)
    args = parser.parse_args()

    runs: dict[str, list[Result]] = {name: [] for name in ["limit", "troupe", *args.modes]}
    for _ in range(args.rounds):
        runs["limit"].append(limit(args))
        runs["troupe"].append(troupe(args))
        for mode in args.modes:
            runs[mode].append(pytorch(args, mode))
    rates = {name: statistics.median(run.tokens_per_s for run in runs[name]) for name in runs}
    peaks = {name: max(run.peak_mib for run in runs[name]) for name in runs if name != "limit"}

    ratios = {"ratio_to_fastest": rates["troupe"] / max(rates[mode] for mode in args.modes)}
    if args.zero_stage == 3 and args.model == "gpt2" and "fsdp" in runs:
        ratios["ratio_to_fsdp"] = rates["troupe"] / rates["fsdp"]
        ratios["memory_of_fsdp"] = peaks["troupe"] / peaks["fsdp"]
        met = ratios["ratio_to_fsdp"] >= 1.5 and ratios["memory_of_fsdp"] <= 0.6
    else:
        met = ratios["ratio_to_fastest"] >= 1.35 and rates["troupe"] >= 0.85 * rates["limit"]
    report = {
        "model": args.model,
        **{name: round(rate) for name, rate in rates.items()},
        **{name: round(ratio, 2) for name, ratio in ratios.items()},
        "share_of_limit": {name: round(rates[name] / rates["limit"], 2) for name in peaks},
        "peak_mib_per_worker": {name: round(peak) for name, peak in peaks.items()},
        "runs": {name: [round(run.tokens_per_s) for run in runs[name]] for name in runs},
    }
    print(json.dumps(report))
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
