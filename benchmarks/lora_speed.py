"""LoRA fine-tuning on the CPU beside TRL's SFTTrainer with PEFT, as one JSON object.

    lora_speed.py TROUPE MODEL [--rounds N] [--steps N]

Run it with a Python that has torch, transformers, peft, trl and psutil. MODEL is a folder with a chat model,
such as a copy of HuggingFaceTB/SmolLM2-135M-Instruct. All contenders train adapters of one size on the same
conversations, and only answers have a loss. A rate is answer tokens a second, after the first step. Memory is
the peak of all of a contender's processes together. Exits 1 if a target is missed.
"""

import argparse
import contextlib
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

HERE = Path(__file__).parent
BATCH = 8  # TRL's default, as is the length.
LENGTH = 1024
RANK = 8


@dataclass
class Result:
    answer_tokens_per_s: float
    peak_mib: float


def write_conversations(file: Path, count: int) -> None:
    """The words are the licence's. Lengths are log-normal, as those of chat datasets are."""
    words, draw = (HERE.parent / "LICENSE").read_text().split(), random.Random(1)

    def message(role: str, typical_words: int) -> list[dict[str, str]]:
        length = min(max(round(typical_words * draw.lognormvariate(0, 0.8)), 2), 300)
        start = draw.randrange(len(words) - length)
        return [{"role": role, "content": " ".join(words[start : start + length])}]

    rows = ({"prompt": message("user", 20), "completion": message("assistant", 50)} for _ in range(count))
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))


def run_watched(command: list[str], log: Path) -> float:
    """Returns the peak in MiB. A page that processes share counts once."""
    peak = 0
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as run:
        root = psutil.Process(run.pid)
        while run.poll() is None:
            with contextlib.suppress(psutil.Error):
                processes = [root, *root.children(recursive=True)]
                peak = max(peak, sum(process.memory_full_info().pss for process in processes))
            time.sleep(0.5)
    if run.returncode != 0:
        sys.exit(log.read_text())
    return peak / 2**20


def measure(command: list[str], metrics: Path) -> Result:
    peak = run_watched(command, metrics.parent.with_suffix(".log"))
    steps = [json.loads(line) for line in metrics.read_text().splitlines()][1:]
    return Result(sum(step["answer_tokens"] for step in steps) / sum(step["step_s"] for step in steps), peak)


def troupe(args: argparse.Namespace, folder: Path) -> Result:
    (folder / "run.toml").write_text(
        f"model.from = {json.dumps(str(args.model.absolute()))}\nlora.rank = {RANK}\n"
        f'data = {{ train = "rows.jsonl", sequence_length = {LENGTH}, packing = true }}\n'
        f'run = {{ epochs = 1, batch = {BATCH}, micro_batch = 1, output = "troupe" }}\n'
    )
    return measure([args.troupe, "train", str(folder / "run.toml")], folder / "troupe/metrics.jsonl")


def trl(args: argparse.Namespace, folder: Path, name: str, *options: str) -> Result:
    command = [sys.executable, HERE / "peers/trl_lora.py", args.model, folder / "rows.jsonl", folder / name]
    return measure([*map(str, command), f"--rank={RANK}", *options], folder / name / "metrics.jsonl")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("troupe", help="the troupe command")
    parser.add_argument("model", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=6)
    args = parser.parse_args()

    runs: dict[str, list[Result]] = {"troupe": [], "trl": [], "trl_packed": []}
    for _ in range(args.rounds):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_conversations(folder / "rows.jsonl", args.steps * BATCH)
            runs["troupe"].append(troupe(args, folder))
            runs["trl"].append(trl(args, folder, "trl"))
            runs["trl_packed"].append(trl(args, folder, "trl_packed", "--packing"))
    rates = {name: statistics.median(run.answer_tokens_per_s for run in runs[name]) for name in runs}
    peaks = {name: statistics.median(run.peak_mib for run in runs[name]) for name in runs}
    peers = ("trl", "trl_packed")
    report = {
        "answer_tokens_per_s": {name: round(rate, 1) for name, rate in rates.items()},
        "peak_mib": {name: round(peak) for name, peak in peaks.items()},
        "times_as_fast_as": {name: round(rates["troupe"] / rates[name], 2) for name in peers},
        "memory_of": {name: round(peaks["troupe"] / peaks[name], 2) for name in peers},
        "runs": {name: [round(run.answer_tokens_per_s, 1) for run in runs[name]] for name in runs},
    }
    print(json.dumps(report))
    sys.exit(0 if rates["troupe"] >= 2 * rates["trl"] and peaks["troupe"] <= peaks["trl"] / 2 else 1)


if __name__ == "__main__":
    main()
