#!/usr/bin/env python3
"""Runs RLHF on synthetic preference pairs, and exits 1 unless it learned.

It writes the pairs beside this file, runs `troupe rlhf` on rlhf.toml, and then scores the answers to
held-out prompts by the rule that ranked the pairs, which training never saw.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

from preferences import score, write_pairs

HERE = Path(__file__).resolve().parent
BUILT_TROUPE = HERE.parent.parent / "build/release/bin/troupe"
LEAST_ACCURACY = 0.9
LEAST_GAIN = 1.0  # On the rule's scale, from -3 to 3.


def rows_of(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def report(output: Path) -> bool:
    accuracy = rows_of(output / "2-reward/metrics.jsonl")[-1]["validation_accuracy"]
    divergence = rows_of(output / "3-ppo/metrics.jsonl")[-1]["validation_kl"]
    samples = rows_of(output / "3-ppo/samples.jsonl")
    for sample in samples[:4]:
        print(f"{sample['prompt']:<20} before: {sample['before']:<20} after: {sample['after']}")
    before, after = ([score(row["prompt"], row[when]) for row in samples] for when in ("before", "after"))
    gains = [new - old for old, new in zip(before, after, strict=True)]
    gain = statistics.fmean(gains)
    print(f"The reward model ranks {accuracy:.1%} of the held-out synthetic pairs rightly.")
    error = statistics.stdev(gains) / len(gains) ** 0.5
    print(
        f"The rule scores step 1's answers {statistics.fmean(before):.2f} and PPO's "
        f"{statistics.fmean(after):.2f}, of at most 3: a gain of {gain:.2f} ± {error:.2f}."
    )
    print(f"The KL from step 1's model is {divergence:.2f} nats an answer.")
    return bool(accuracy >= LEAST_ACCURACY and gain >= LEAST_GAIN)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="for the pairs and for training")
    parser.add_argument("--output", type=Path, help="by default runs/rlhf-SEED")
    parser.add_argument(
        "--troupe",
        type=Path,
        default=BUILT_TROUPE if BUILT_TROUPE.exists() else shutil.which("troupe"),
        help="by default the checkout's build, or else the one on PATH",
    )
    parser.add_argument("--resume", action="store_true", help="go on with the run in the output folder")
    arguments = parser.parse_args()
    if not arguments.troupe or not arguments.troupe.exists():
        parser.error(f"there is no {arguments.troupe or 'troupe on PATH'}; name one with --troupe")
    output = arguments.output or Path(f"runs/rlhf-{arguments.seed}")
    write_pairs(HERE / "synthetic_train.jsonl", HERE / "synthetic_held_out.jsonl", arguments.seed)
    settings = ["--set", f"run.seed={arguments.seed}", "--set", f"run.output={output}"]
    if arguments.resume:
        settings.append("--resume")
    status = subprocess.call([arguments.troupe.absolute(), "rlhf", HERE / "rlhf.toml", *settings])
    if status != 0:
        return status
    return 0 if report(output) else 1


if __name__ == "__main__":
    sys.exit(main())
