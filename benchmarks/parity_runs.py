"""Runs one training config on the troupe command and on peers/torch_reference.py, and compares them."""

import contextlib
import io
import json
import runpy
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from unittest import mock

Steps = list[dict[str, float]]


def write_config(folder: Path, model: Path, length: int, batch: int, steps: int, rate: float) -> Path:
    """The data is `tokens.bin` in `folder`."""
    config = folder / "run.toml"
    config.write_text(
        f"[model]\nfrom = {json.dumps(str(model))}\n"
        f'[data]\ntrain = "tokens.bin"\nsequence_length = {length}\nshuffle = false\n'
        f"[optimizer]\nlearning_rate = {rate}\nbetas = [0.9, 0.95]\nepsilon = 1e-8\nweight_decay = 0.1\n"
        'clip_norm = 1.0\nschedule = "constant"\n'
        f'[run]\n{steps=}\n{batch=}\noutput = "out"\n'
    )
    return config


def reference(config: Path) -> Steps:
    """Runs in this process, since importing PyTorch takes longer than a small model's steps."""
    script = str(Path(__file__).parent / "peers/torch_reference.py")
    with contextlib.redirect_stdout(io.StringIO()) as output, mock.patch("sys.argv", [script, str(config)]):
        runpy.run_path(script, run_name="__main__")
    return [json.loads(line) for line in output.getvalue().splitlines()]


def train(troupe: str, config: Path, settings: Mapping[str, object]) -> Steps:
    """Replaces the folder `out` beside the config."""
    output = config.parent / "out"
    shutil.rmtree(output, ignore_errors=True)
    overrides = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
    run = subprocess.run([troupe, "train", str(config), *overrides], capture_output=True, text=True)
    if run.returncode != 0:
        sys.exit(run.stderr)
    return [json.loads(line) for line in (output / "metrics.jsonl").read_text().splitlines()]


def step_errors(actual: Steps, expected: Steps, keys: tuple[str, ...] = ("loss", "grad_norm")) -> list[float]:
    """Relative errors."""
    return [
        abs(ours[key] / theirs[key] - 1)
        for ours, theirs in zip(actual, expected, strict=True)
        for key in keys
    ]


class Verdict:
    """Prints each comparison as it is made."""

    def __init__(self) -> None:
        self.failures = 0

    def check(self, label: str, errors: list[float], limit: float) -> None:
        within = all(error <= limit for error in errors)  # Unlike max, this sees a NaN.
        self.failures += not within
        print(f"{'ok' if within else 'FAILED':6} {max(errors):<8.2g} of {limit:<6g} {label}", flush=True)

    def exit(self) -> None:
        sys.exit(f"{self.failures} comparisons failed" if self.failures else 0)
