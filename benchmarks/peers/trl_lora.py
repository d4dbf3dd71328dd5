"""One epoch of LoRA with TRL's SFTTrainer and PEFT. Writes OUTPUT/metrics.jsonl, with a line for each step.

    trl_lora.py MODEL ROWS.jsonl OUTPUT [--rank N] [--packing] [--bf16]

The settings are TRL's defaults, but for two. The adapter covers every linear layer, as Troupe's does. And the
arithmetic is fp32 unless --bf16 is given, since most processors only emulate bf16.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import peft
import trl

import datasets


class TimedTrainer(trl.SFTTrainer):
    """Notes when each backward pass ends, so the time between two holds one whole step."""

    ends: list[float]
    answer_tokens: list[int]

    def training_step(self, model: Any, inputs: dict[str, Any], *rest: Any) -> Any:  # noqa: ANN401
        self.answer_tokens.append(int((inputs["labels"][:, 1:] != -100).sum()))
        loss = super().training_step(model, inputs, *rest)
        self.ends.append(time.perf_counter())
        return loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("rows", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--rank", type=int, default=8)
    parser.add_argument("--packing", action="store_true")
    parser.add_argument("--bf16", action="store_true")
    args = parser.parse_args()
    # A packed row holds about a batch of conversations, so a step takes one.
    packing = {"packing": True, "per_device_train_batch_size": 1} if args.packing else {}
    rows = [json.loads(row) for row in args.rows.read_text().splitlines()]
    # The linters take the project's folder `datasets` for Hugging Face's package.
    trainer = TimedTrainer(
        args.model,
        trl.SFTConfig(str(args.output), use_cpu=True, bf16=args.bf16, num_train_epochs=1, **packing),
        train_dataset=datasets.Dataset.from_list(rows),  # type: ignore[attr-defined]
        peft_config=peft.LoraConfig(r=args.rank, target_modules="all-linear"),
    )
    trainer.ends, trainer.answer_tokens = [time.perf_counter()], []
    trainer.train()
    with (args.output / "metrics.jsonl").open("w") as metrics:
        for step, tokens in enumerate(trainer.answer_tokens):
            seconds = trainer.ends[step + 1] - trainer.ends[step]
            print(json.dumps({"answer_tokens": tokens, "step_s": seconds}), file=metrics)


if __name__ == "__main__":
    main()
