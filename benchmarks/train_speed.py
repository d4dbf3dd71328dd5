"""Troupe's training speed beside PyTorch's, as one JSON object on standard output.

    train_speed.py TROUPE [--model mini|gpt2] [--modes single ddp fsdp] [--zero-stage N] [--rounds N]

Run it with a Python that has torch and transformers. The contenders take turns, since a shared machine's
speed drifts; each figure is the median over the rounds of a run's median step, in tokens per second.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

# name: (layers, heads, width, context, vocabulary, sequences in a batch), as in peers/torch_train.py
WORKLOADS = {"mini": (4, 4, 256, 256, 256, 16), "gpt2": (12, 12, 768, 1024, 50257, 4)}
WARMUP_STEPS = 3
WORKERS = 2


def troupe_rate(args: argparse.Namespace) -> float:
    layers, heads, width, context, vocabulary, batch = WORKLOADS[args.model]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tokens = (random.randrange(vocabulary).to_bytes(2, "little") for _ in range(100_000))
        (folder / "tokens.bin").write_bytes(b"".join(tokens))
        (folder / "run.toml").write_text(
            f"model = {{ {layers=}, {heads=}, {width=}, {context=}, {vocabulary=} }}\n"
            'data = { train = "tokens.bin", sequence_length = 256 }\n'
            f'[run]\noutput = "out"\n{batch=}\nsteps = {WARMUP_STEPS + args.steps}\n'
            f"workers = {WORKERS}\nzero_stage = {args.zero_stage}\n"
        )
        subprocess.run([args.troupe, "train", folder / "run.toml"], check=True, stdout=subprocess.DEVNULL)
        lines = (folder / "out/metrics.jsonl").read_text().splitlines()
    return statistics.median(float(json.loads(line)["tokens_per_s"]) for line in lines[WARMUP_STEPS:])


def torch_rate(args: argparse.Namespace, mode: str) -> float:
    script = Path(__file__).parent / "peers/torch_train.py"
    workers = 1 if mode == "single" else WORKERS
    options = [f"--model={args.model}", f"--mode={mode}", f"--workers={workers}", f"--steps={args.steps}"]
    output = subprocess.check_output([sys.executable, str(script), *options], text=True)
    return float(json.loads(output.splitlines()[-1])["tokens_per_s"])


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

    rates: dict[str, list[float]] = {name: [] for name in ["troupe", *args.modes]}
    for _ in range(args.rounds):
        for mode in args.modes:
            rates["troupe"].append(troupe_rate(args))
            rates[mode].append(torch_rate(args, mode))
    medians = {name: round(statistics.median(values)) for name, values in rates.items()}
    ratio = medians["troupe"] / max(medians[mode] for mode in args.modes)
    runs = {name: [round(value) for value in values] for name, values in rates.items()}
    print(json.dumps({"model": args.model, **medians, "ratio_to_fastest": round(ratio, 2), "runs": runs}))


if __name__ == "__main__":
    main()
