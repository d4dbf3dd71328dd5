"""Holds `troupe dpo` and `troupe grpo` to TRL's trainers, step by step. Exits 1 if they differ.

    post_training_parity.py TROUPE

Run it with a Python that has torch, transformers, peft and trl. Both train a small random Llama on the same
rows in the same order, each with its own defaults but for the learning rate. For GRPO, TRL is given the
completions that Troupe drew, and computes the rewards, advantages and losses itself.
"""

import argparse
import contextlib
import io
import json
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import peft
import tokenizers
import torch
import transformers
import trl
from parity_runs import Steps, Verdict

import datasets

STEPS = 4
BATCH = 3
GENERATIONS = 4
COMPLETION_TOKENS = 12
RATE = 1e-3
REWARD_PROGRAM = "import json, sys\nfor line in sys.stdin: print(json.loads(line)['completion'].count('e'))"


@dataclass
class Case:
    name: str
    troupe: dict[str, object] = field(default_factory=dict)
    trl: dict[str, object] = field(default_factory=dict)
    lora: bool = False


LAYOUTS = [
    Case("the defaults"),
    Case("LoRA", lora=True),
    Case("ZeRO 3 on 2 workers", {"run.workers": 2, "run.zero_stage": 3, "run.micro_batch": 1}),
    Case("tensor parallel", {"run.workers": 2, "run.tensor_parallel": 2}),
]
DPO_CASES = [
    *LAYOUTS,
    Case("hinge", {"dpo.loss": "hinge", "dpo.beta": 0.5}, {"loss_type": ["hinge"], "beta": 0.5}),
    Case("IPO", {"dpo.loss": "ipo"}, {"loss_type": ["ipo"]}),
]
GRPO_CASES = [
    *LAYOUTS,
    Case("KL, at 0.7", {"grpo.beta": 0.1, "grpo.temperature": 0.7}, {"beta": 0.1, "temperature": 0.7}),
    Case("KL with LoRA", {"grpo.beta": 0.1}, {"beta": 0.1}, lora=True),
    Case("grpo loss", {"grpo.loss": "grpo", "grpo.beta": 0.04}, {"loss_type": "grpo", "beta": 0.04}),
    Case(
        "dr_grpo, unscaled",
        {"grpo.loss": "dr_grpo", "grpo.scale_rewards": "none"},
        {"loss_type": "dr_grpo", "scale_rewards": "none"},
    ),
    Case("scaled by batch", {"grpo.scale_rewards": "batch"}, {"scale_rewards": "batch"}),
    Case(
        "2 clipped iterations",
        {"grpo.iterations": 2, "grpo.epsilon_high": 0.28, "optimizer.schedule": "constant"},
        {"num_iterations": 2, "epsilon_high": 0.28, "lr_scheduler_type": "constant", "max_steps": 2 * STEPS},
    ),
]


def write_inputs(folder: Path) -> list[dict[str, str]]:
    """Writes the model, an adapter and the rows, and returns the rows."""
    words = (Path(__file__).parents[1] / "LICENSE").read_text().lower().split()
    learner = tokenizers.ByteLevelBPETokenizer()
    learner.train_from_iterator(words, vocab_size=320, special_tokens=["<|end|>"], show_progress=False)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=learner._tokenizer, eos_token="<|end|>")
    torch.manual_seed(1)
    shape = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "initializer_range": 0.1}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=320, eos_token_id=0, **shape, **heads)
    model = transformers.LlamaForCausalLM(config)
    with torch.no_grad():  # So that completions end, at different lengths.
        model.model.embed_tokens.weight[:, 0] += 0.5
        model.lm_head.weight[0, 0] += 3
    model.save_pretrained(folder / "model")
    tokenizer.save_pretrained(folder / "model")
    peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear")).save_pretrained(
        folder / "adapter"
    )

    draw = random.Random(1)

    def text() -> str:
        return "".join(" " + word for word in draw.sample(words, draw.randint(1, 6)))

    rows = [{"prompt": text(), "chosen": text(), "rejected": text()} for _ in range(STEPS * BATCH)]
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return rows


def run_troupe(troupe: str, command: str, folder: Path, case: Case) -> Steps:
    settings = {"model.from": "model", "data.train": "rows.jsonl", "data.shuffle": False, "run.output": "out"}
    settings |= {"run.steps": STEPS, "run.batch": BATCH, "optimizer.learning_rate": RATE}
    if command == "grpo":
        settings |= {"grpo.generations": GENERATIONS, "grpo.max_completion_tokens": COMPLETION_TOKENS}
        settings |= {
            "grpo.reward_command": [sys.executable, "-c", REWARD_PROGRAM],
            "grpo.log_completions": True,
        }
    settings |= {"lora.from": "adapter"} if case.lora else {}
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in (settings | case.troupe).items())
    (folder / "run.toml").write_text("".join(lines))
    shutil.rmtree(folder / "out", ignore_errors=True)
    run = subprocess.run([troupe, command, folder / "run.toml"], capture_output=True, text=True)
    if run.returncode != 0:
        sys.exit(run.stderr)
    return lines_of(folder / "out/metrics.jsonl")


def lines_of(file: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in file.read_text().splitlines()]


class DpoInOrder(trl.DPOTrainer):
    def _get_train_sampler(self, train_dataset: Any = None) -> Any:  # noqa: ANN401
        return torch.utils.data.SequentialSampler(self.train_dataset)


class GrpoReplay(trl.GRPOTrainer):
    """Takes each step's completions from Troupe's log, in place of drawing them."""

    logs: list[list[dict[str, Any]]]

    def _generate_single_turn(self, *arguments: Any, **options: Any) -> Any:  # noqa: ANN401
        _, *rest = super()._generate_single_turn(*arguments, **options)
        return [line["tokens"] for line in self.logs.pop(0)], *rest


def count_letter(completions: list[str], **_: object) -> list[float]:
    return [completion.count("e") for completion in completions]


def run_trl(command: str, folder: Path, rows: list[dict[str, str]], case: Case) -> Steps:
    model = transformers.AutoModelForCausalLM.from_pretrained(folder / "model", dtype=torch.float32)
    if case.lora:
        model = peft.PeftModel.from_pretrained(model, folder / "adapter", is_trainable=True)
    settings = {"output_dir": str(folder / "trl"), "use_cpu": True, "bf16": False, "logging_steps": 1}
    settings |= {"max_steps": STEPS, "learning_rate": RATE, "save_strategy": "no", "disable_tqdm": True}
    # The linters take the project's folder `datasets` for Hugging Face's package.
    data = datasets.Dataset.from_list(rows)  # type: ignore[attr-defined]
    trainer: Any
    if command == "dpo":
        config = trl.DPOConfig(per_device_train_batch_size=BATCH, **settings | case.trl)
        trainer = DpoInOrder(model, args=config, train_dataset=data)
    else:
        settings |= {"per_device_train_batch_size": BATCH * GENERATIONS, "shuffle_dataset": False}
        settings |= {"num_generations": GENERATIONS, "max_completion_length": COMPLETION_TOKENS}
        trainer = GrpoReplay(model, count_letter, trl.GRPOConfig(**settings | case.trl), data)
        trainer.logs = [lines_of(folder / f"out/completions/step-{step + 1}.jsonl") for step in range(STEPS)]
    with contextlib.redirect_stdout(io.StringIO()):
        trainer.train()
    # TRL counts each iteration as a step, and Troupe gives their mean.
    logged = [line for line in trainer.state.log_history if "grad_norm" in line]
    each = len(logged) // STEPS
    return [
        {
            key: statistics.fmean(line[key] for line in logged[first : first + each])
            for key in ("loss", "grad_norm")
        }
        for first in range(0, len(logged), each)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("troupe", help="the troupe command")
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    verdict = Verdict()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows = write_inputs(folder)
        for command, cases in (("dpo", DPO_CASES), ("grpo", GRPO_CASES)):
            for case in cases:
                ours = run_troupe(args.troupe, command, folder, case)
                pairs = list(zip(ours, run_trl(command, folder, rows, case), strict=True))
                # GRPO's loss sums terms near 1 that all but cancel, so a small one has an absolute error.
                errors = [abs(a["loss"] - b["loss"]) / max(abs(b["loss"]), 0.1) for a, b in pairs]
                errors += [abs(a["grad_norm"] / b["grad_norm"] - 1) for a, b in pairs]
                verdict.check(f"{command}: {case.name}", errors, 1e-4)
                if command == "grpo":
                    gaps = [step["sampling_gap"] for step in ours]
                    verdict.check("      sampled and trained log-probabilities", gaps, 1e-5)
    verdict.exit()


if __name__ == "__main__":
    main()
