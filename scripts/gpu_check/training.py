"""The models that the steps train, and runs of `troupe train` on them."""

import array
import json
import random
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from machine import Machine, Variables
from programs import Program
from verdicts import Metrics

Settings = Mapping[str, object]  # A section of a config.
ENDLESS = 1_000_000  # Steps of a run that the check stops itself, so that it writes no final checkpoint.


@dataclass(frozen=True)
class Workload:
    model: Settings
    length: int
    batch: int
    steps: int
    token_ids: int = 256  # The data's ids are below this.
    learning_rate: float = 1e-3
    data: Settings = field(default_factory=dict)  # If it names no file, the data is random tokens.
    optimizer: Settings = field(default_factory=dict)
    lora: Settings = field(default_factory=dict)
    zipf: bool = True  # Such tokens can be learned at once, so a wrong update shows in the next loss.


def shape(architecture: str, layers: int, heads: int, width: int, context: int, **more: int) -> Settings:
    return {
        "architecture": architecture,
        "layers": layers,
        "heads": heads,
        "width": width,
        "context": context,
        **more,
    }


# The batch divides among neither 2 nor 3 ranks, and the vocabulary needs padding.
SMALL_GPT2 = Workload(shape("gpt2", 2, 2, 64, 32, vocabulary=301), length=32, batch=5, steps=4)
SMALL_LLAMA = Workload(shape("llama", 3, 2, 64, 32, vocabulary=301, kv_heads=1), length=32, batch=5, steps=4)
SMALL_MODELS = {"GPT-2": SMALL_GPT2, "Llama": SMALL_LLAMA}


def write_config(file: Path, sections: Mapping[str, Settings]) -> None:
    lines = []
    for section, settings in sections.items():
        lines += [f"[{section}]", *(f"{key} = {json.dumps(value)}" for key, value in settings.items())]
    file.write_text("\n".join(lines) + "\n")


def write_tokens(file: Path, workload: Workload) -> None:
    ids = range(workload.token_ids)
    weights = [1 / (rank + 1) for rank in ids] if workload.zipf else None
    tokens = random.Random(1).choices(ids, weights, k=workload.steps * workload.batch * workload.length + 1)
    file.write_bytes(array.array("H", tokens).tobytes())


def read_metrics(output: Path) -> Metrics:
    """The whole lines that a run has written so far."""
    try:
        return [json.loads(line) for line in (output / "metrics.jsonl").read_text().split("\n")[:-1]]
    except FileNotFoundError:
        return []


class Training:
    """A config and its data in a folder of their own. `run` holds settings of the config's [run]."""

    def __init__(self, machine: Machine, workload: Workload, **run: object) -> None:
        folder = machine.new_folder()
        self._machine = machine
        self.config, self.output = folder / "config.toml", folder / "run"
        self.command: list[str | Path] = [machine.troupe, "train", self.config]
        if "train" not in workload.data:
            write_tokens(folder / "tokens.bin", workload)
        # torch_reference.py has no defaults, so every setting that it reads is spelled out.
        optimizer = {"schedule": "constant", "betas": [0.9, 0.95], "epsilon": 1e-8, "weight_decay": 0.1}
        sections: dict[str, Settings] = {
            "model": workload.model,
            "data": {
                "train": "tokens.bin",
                "sequence_length": workload.length,
                "shuffle": False,
                **workload.data,
            },
            "optimizer": {
                **optimizer,
                "learning_rate": workload.learning_rate,
                "clip_norm": 1.0,
                **workload.optimizer,
            },
            "run": {
                "steps": workload.steps,
                "batch": workload.batch,
                "device": "cuda",
                "output": "run",
                **run,
            },
        }
        if workload.lora:
            sections["lora"] = workload.lora
        write_config(self.config, sections)
        machine.log(f"{self.config}: {json.dumps(sections)}")

    def finish(self, variables: Variables | None = None) -> Metrics:
        self._machine.run(self.command, variables)
        return self.logged(read_metrics(self.output))

    def wait_for_step(self, program: Program, step: int) -> float:
        """Returns the seconds since the program started."""
        return program.wait_until(lambda: len(read_metrics(self.output)) >= step, f"step {step}")

    def first_steps(self, count: int) -> Metrics:
        """Runs that many steps of an endless run."""
        with self._machine.start(self.command) as program:
            self.wait_for_step(program, count)
            return self.logged(read_metrics(self.output)[:count])

    def logged(self, metrics: Metrics) -> Metrics:
        self._machine.log("\n".join(json.dumps(line) for line in metrics[:50]))
        return metrics
