"""Holds the troupe command to PyTorch and transformers, and exits 1 if they disagree.

    train_parity.py TROUPE [--model FOLDER]

Run it with a Python that has torch and transformers. It trains two small models for 10 steps in many
layouts, beside peers/torch_reference.py. With --model, such as a copy of openai-community/gpt2, it checks
that model's tokenizer, greedy text, fine-tuning and saved output instead.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config, GPT2LMHeadModel

TOLERANCE = 1e-4
# name: (the model, sequence length, batch)
SMALL_CASES = {
    "round": (dict(n_layer=2, n_head=4, n_embd=64, n_positions=64, vocab_size=256), 64, 6),
    "odd": (dict(n_layer=3, n_head=3, n_embd=39, n_positions=41, vocab_size=101), 37, 7),
}
AWKWARD_TEXT = (
    "She'll say: «Déjà vu, naïve Ångström!»  Two spaces,\ta tab,\n\n\nthree breaks and 1234567.89 €.\n"
    "世界你好、こんにちは\u3000안녕 🙂👩‍👩‍👧 no\u00a0break<|endoftext|> IT'S   over \n"
)


def write_config(folder: Path, model: Path, train: str, length: int, batch: int, steps: int) -> Path:
    config = folder / "run.toml"
    config.write_text(
        f"[model]\nfrom = {json.dumps(str(model))}\n"
        f'[data]\ntrain = "{train}"\nsequence_length = {length}\nshuffle = false\n'
        "[optimizer]\nlearning_rate = 3e-4\nbetas = [0.9, 0.95]\nepsilon = 1e-8\nweight_decay = 0.1\n"
        'clip_norm = 1.0\nschedule = "constant"\n'
        f"[run]\n{steps=}\n{batch=}\n"
    )
    return config


def reference(config: Path) -> list[dict[str, float]]:
    script = Path(__file__).parent / "peers/torch_reference.py"
    output = subprocess.check_output([sys.executable, script, config], text=True)
    return [json.loads(line) for line in output.splitlines()]


def train(troupe: str, config: Path, output: Path, settings: dict[str, object]) -> list[dict[str, float]]:
    overrides = [f"--set={key}={value}" for key, value in {**settings, "run.output": output}.items()]
    run = subprocess.run([troupe, "train", str(config), *overrides], capture_output=True, text=True)
    if run.returncode != 0:
        sys.exit(run.stderr)
    return [json.loads(line) for line in (output / "metrics.jsonl").read_text().splitlines()]


def largest_error(actual: list[dict[str, float]], expected: list[dict[str, float]]) -> float:
    pairs = zip(actual, expected, strict=True)
    return max(abs(ours[key] / theirs[key] - 1) for ours, theirs in pairs for key in ("loss", "grad_norm"))


def small_model_errors(troupe: str, folder: Path) -> dict[str, float]:
    errors = {}
    for name, (shape, length, batch) in SMALL_CASES.items():
        torch.manual_seed(1)
        GPT2LMHeadModel(GPT2Config(**shape, bos_token_id=0, eos_token_id=0)).save_pretrained(folder / name)
        tokens = np.random.default_rng(1).zipf(1.3, 10 * batch * length + 1) % shape["vocab_size"]
        tokens.astype("<u2").tofile(folder / "tokens.bin")
        config = write_config(folder, folder / name, "tokens.bin", length, batch, steps=10)
        expected = reference(config)
        for workers, stage, micro_batch in itertools.product([1, 2, 3, 5], range(4), [1, batch]):
            layout: dict[str, object] = {
                "run.workers": workers,
                "run.zero_stage": stage,
                "run.micro_batch": micro_batch,
            }
            label = f"{name} {workers=} {stage=} {micro_batch=}"
            errors[label] = largest_error(train(troupe, config, folder / label, layout), expected)
    return errors


def real_model_errors(troupe: str, folder: Path, model: Path) -> dict[str, float]:
    tokenizer = AutoTokenizer.from_pretrained(model)
    prompt = "The café's first customer"
    command = [
        troupe,
        "generate",
        str(model),
        "--prompt",
        prompt,
        "--temperature=0",
        "--max-tokens=20",
        "--json",
    ]
    ours = json.loads(subprocess.check_output(command))["tokens"]
    inputs = tokenizer(prompt, return_tensors="pt")
    theirs = AutoModelForCausalLM.from_pretrained(model).generate(
        **inputs, do_sample=False, max_new_tokens=20
    )
    errors = {"greedy tokens differ": float(ours != theirs[0, inputs["input_ids"].shape[1] :].tolist())}

    # Troupe reads the text and PyTorch the tokenizers library's ids, so any differing id shows in the loss.
    length, batch = 32, 2
    text = folder / "text.txt"
    text.write_text(AWKWARD_TEXT * 3)
    ids = tokenizer(AWKWARD_TEXT * 3)["input_ids"]
    np.array(ids, "<u2").tofile(folder / "tokens.bin")
    config = write_config(folder, model, "tokens.bin", length, batch, steps=3)
    metrics = train(
        troupe, config, folder / "out", {"data.train": text, "data.validation": text, "run.workers": 2}
    )
    expected = reference(config)
    errors["the first step on text"] = largest_error(metrics[:1], expected[:1])
    # On a pretrained model, fp32 alone moves later gradient norms by more than the limit, in PyTorch too.
    errors["the last step's loss"] = abs(metrics[-1]["loss"] / expected[-1]["loss"] - 1)

    rows = torch.tensor(ids).unfold(0, length + 1, length)
    logits = AutoModelForCausalLM.from_pretrained(folder / "out/model").eval()(rows[:, :-1]).logits
    loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten()).item()
    errors["the saved model's loss"] = abs(metrics[-1]["validation_loss"] / loss - 1)
    return errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("troupe", help="the troupe command")
    parser.add_argument("--model", type=Path, help="a Hugging Face GPT-2 folder")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.model:
            errors = real_model_errors(args.troupe, Path(folder), args.model.resolve())
        else:
            errors = small_model_errors(args.troupe, Path(folder))
    for label, error in errors.items():
        print(f"{error:.1e}  {label}")
    print(f"{max(errors.values()):.1e}  the largest relative error; the limit is {TOLERANCE}")
    sys.exit(0 if all(error <= TOLERANCE for error in errors.values()) else 1)


if __name__ == "__main__":
    main()
