"""LoRA fine-tuning on the CPU beside TRL's SFTTrainer with PEFT.

    lora_speed.py TROUPE MODEL [--precision fp32|bf16] [--steps N] [--rounds N] [--save FILE]

Run it with a Python that has torch, transformers, peft, trl and psutil. MODEL is a folder with a chat model,
such as a copy of HuggingFaceTB/SmolLM2-135M-Instruct. All contenders train adapters of one size on the same
conversations, and only answers have a loss. A rate is answer tokens a second, after the first step. Memory is
the peak of all of a contender's processes together. Exits 1 if a target is missed.
"""

import argparse
import contextlib
import json
import math
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from rounds import HERE, Figures, Round, advantage, argument_parser, take_rounds

BATCH = 8  # TRL's default, as is the length.
LENGTH = 1024
RANK = 8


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


def measure(command: list[str], metrics: Path) -> Figures:
    peak = run_watched(command, metrics.parent.with_suffix(".log"))
    steps = [json.loads(line) for line in metrics.read_text().splitlines()][1:]
    rate = sum(step["answer_tokens"] for step in steps) / sum(step["step_s"] for step in steps)
    return {"answer_tokens_per_s": rate, "peak_mib": peak}


def troupe(args: argparse.Namespace, folder: Path) -> Figures:
    (folder / "run.toml").write_text(
        f"model.from = {json.dumps(str(args.model.absolute()))}\nlora.rank = {RANK}\n"
        f'data = {{ train = "rows.jsonl", sequence_length = {LENGTH}, packing = true }}\n'
        f'[run]\nepochs = 1\nbatch = {BATCH}\nmicro_batch = 1\noutput = "troupe"\n'
        f'precision = "{args.precision}"\n'
    )
    return measure([args.troupe, "train", str(folder / "run.toml")], folder / "troupe/metrics.jsonl")


def trl(args: argparse.Namespace, folder: Path, name: str, *options: str) -> Figures:
    command = [sys.executable, HERE / "peers/trl_lora.py", args.model, folder / "rows.jsonl", folder / name]
    command += ["--bf16"] if args.precision == "bf16" else []
    return measure([*map(str, command), f"--rank={RANK}", *options], folder / name / "metrics.jsonl")


def one_round(args: argparse.Namespace) -> Round:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_conversations(folder / "rows.jsonl", args.steps * BATCH)
        return {
            "troupe": troupe(args, folder),
            "trl": trl(args, folder, "trl"),
            "trl_packed": trl(args, folder, "trl_packed", "--packing"),
        }


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("troupe", help="the troupe command")
    parser.add_argument("model", type=Path)
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--steps", type=int, default=6)
    args = parser.parse_args()

    results = take_rounds("lora", lambda: one_round(args), args)
    for peer, least_speed, most_memory in (("trl", 2, 0.5), ("trl_packed", -math.inf, math.inf)):
        speed = [advantage(one, "answer_tokens_per_s", peer) for one in results.rounds]
        memory = [one["troupe"]["peak_mib"] / one[peer]["peak_mib"] for one in results.rounds]
        results.report(f"answer_tokens_per_s: troupe against {peer}", speed, least=least_speed)
        results.report(f"peak_mib: troupe as a share of {peer}", memory, most=most_memory)
    results.exit()


if __name__ == "__main__":
    main()
