"""A GRPO step on the CPU beside TRL's GRPOTrainer.

    grpo_speed.py TROUPE MODEL [--steps N] [--prompts N] [--completion-tokens N] [--no-checkpointing]
                  [--precision fp32|bf16] [--rounds N] [--save FILE]

MODEL is a folder with a chat model, such as HuggingFaceTB/SmolLM2-135M-Instruct. Run it with a Python that
has torch, transformers and trl. Both train every weight, with 8 completions for each prompt. A time
is the mean of a round's steps after the first. Exits 1 if the target is missed.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from parity_runs import Steps
from rounds import Figures, Round, argument_parser, take_rounds

TARGET = 3
TOPICS = ["the sea", "bread", "Saturn", "chess", "foxes", "rain", "bridges", "violins"]
REWARD_PROGRAM = "import json, sys\nfor line in sys.stdin: print(json.loads(line)['completion'].count('e'))"


def output_of(command: list[str]) -> str:
    run = subprocess.run(command, capture_output=True, text=True)
    if run.returncode != 0:
        sys.exit(run.stderr)
    return run.stdout


def troupe(args: argparse.Namespace, folder: Path) -> Steps:
    settings = {
        "model.from": str(args.model.absolute()),
        "data.train": "rows.jsonl",
        "data.shuffle": False,
        "run.epochs": 1,
        "run.batch": args.prompts,
        "run.output": "troupe",
        "run.precision": args.precision,
        "grpo.max_completion_tokens": args.completion_tokens,
        "grpo.reward_command": [sys.executable, "-c", REWARD_PROGRAM],
    }
    (folder / "run.toml").write_text(
        "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
    )
    output_of([args.troupe, "grpo", str(folder / "run.toml")])
    return [json.loads(line) for line in (folder / "troupe/metrics.jsonl").read_text().splitlines()]


def trl(args: argparse.Namespace, folder: Path) -> Steps:
    paths = [Path(__file__).parent / "peers/trl_grpo.py", args.model, folder / "rows.jsonl", folder / "trl"]
    flags = [f"--prompts={args.prompts}", f"--completion-tokens={args.completion_tokens}"]
    flags += ["--no-checkpointing"] if args.no_checkpointing else []
    flags += ["--bf16"] if args.precision == "bf16" else []
    return [json.loads(line) for line in output_of([sys.executable, *map(str, paths), *flags]).splitlines()]


def means_after_first(steps: Steps) -> Figures:
    return {key: statistics.fmean(step[key] for step in steps[1:]) for key in ("step_s", "completion_length")}


def one_round(args: argparse.Namespace, rows: str) -> Round:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "rows.jsonl").write_text(rows)
        ours, theirs = troupe(args, folder), trl(args, folder)
    gap = max(step["sampling_gap"] for step in ours)
    return {"troupe": {**means_after_first(ours), "sampling_gap": gap}, "trl": means_after_first(theirs)}


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("troupe", help="the troupe command")
    parser.add_argument("model", type=Path)
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--prompts", type=int, default=1, help="in a step; TRL's default is 1")
    parser.add_argument("--completion-tokens", type=int, default=128)
    parser.add_argument("--no-checkpointing", action="store_true", help="has TRL keep its activations")
    args = parser.parse_args()

    questions = (f"Tell me about {TOPICS[row % len(TOPICS)]}." for row in range(args.steps * args.prompts))
    rows = "".join(json.dumps({"prompt": [{"role": "user", "content": text}]}) + "\n" for text in questions)
    results = take_rounds("grpo", lambda: one_round(args, rows), args)
    results.report_ratio("step_s", TARGET)
    results.exit()


if __name__ == "__main__":
    main()
