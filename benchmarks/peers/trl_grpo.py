"""Steps of TRL's GRPOTrainer. Prints a line of JSON for each, with its time and its completions' mean length.

    trl_grpo.py MODEL ROWS.jsonl OUTPUT --prompts N --completion-tokens N [--no-checkpointing] [--bf16]

The settings are TRL's defaults, but the arithmetic is fp32 unless --bf16 is given.
The reward counts the letter e.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import transformers
import trl

import datasets


class StepPrinter(transformers.TrainerCallback):
    last = 0.0

    def on_train_begin(self, *_: object, **__: object) -> None:
        self.last = time.perf_counter()

    def on_log(self, *_: object, logs: dict[str, Any], **__: object) -> None:
        now = time.perf_counter()
        if "completions/mean_length" in logs:
            print(
                json.dumps({"step_s": now - self.last, "completion_length": logs["completions/mean_length"]})
            )
        self.last = now


def count_letter(completions: list[list[dict[str, str]]], **_: object) -> list[float]:
    return [completion[0]["content"].count("e") for completion in completions]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("rows", type=Path)
    parser.add_argument("output")
    parser.add_argument("--prompts", type=int, required=True, help="in a step")
    parser.add_argument("--completion-tokens", type=int, required=True)
    parser.add_argument("--no-checkpointing", action="store_true", help="keeps activations, which is faster")
    parser.add_argument("--bf16", action="store_true")
    args = parser.parse_args()
    config = trl.GRPOConfig(
        args.output,
        use_cpu=True,
        bf16=args.bf16,
        model_init_kwargs={"dtype": "float32"},
        gradient_checkpointing=not args.no_checkpointing,
        per_device_train_batch_size=8 * args.prompts,
        max_completion_length=args.completion_tokens,
        num_train_epochs=1,
        shuffle_dataset=False,
        logging_steps=1,
        save_strategy="no",
        disable_tqdm=True,
    )
    rows = [json.loads(row) for row in args.rows.read_text().splitlines()]
    # The linters take the project's folder `datasets` for Hugging Face's package.
    data = datasets.Dataset.from_list(rows)  # type: ignore[attr-defined]
    trainer = trl.GRPOTrainer(args.model, count_letter, config, data, callbacks=[StepPrinter()])
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()


if __name__ == "__main__":
    main()
