"""Holds instruction tuning to transformers' apply_chat_template, and exits 1 if they disagree.

    chat_parity.py TROUPE FORMAT FOLDER [--own-weights]

Run it with a Python that has torch and transformers. FOLDER holds a tokenizer, such as a copy of
HuggingFaceTB/SmolLM2-135M-Instruct. It is given to a small model with large random weights, whose loss
changes with any token, unless --own-weights asks for the folder's model. Each row is one step at a learning
rate of 0, and transformers takes its template from the model that Troupe saved.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config, GPT2LMHeadModel

TOLERANCE = 1e-4
END_TOKENS = {"chatml": "<|im_end|>", "llama3": "<|eot_id|>"}
CONVERSATIONS = [
    [("user", "What is 1234567 + 89?"), ("assistant", "It's 1,234,656.")],
    [("system", "Be brief."), ("user", "  Déjà vu?\n\n"), ("assistant", "世界你好 🙂👩‍👩‍👧 ½ ٣٤")],
    [
        ("user", "IT'S  over\t\r\n"),
        ("assistant", "\n\n  No\u00a0break!?\n"),
        ("user", "x"),
        ("assistant", "y"),
    ],
]


def save_small_model(tokenizer_folder: Path, folder: Path) -> None:
    tokenizer = AutoTokenizer.from_pretrained(tokenizer_folder)
    torch.manual_seed(0)
    config = GPT2Config(n_layer=1, n_head=2, n_embd=16, vocab_size=len(tokenizer), initializer_range=0.5)
    config.bos_token_id, config.eos_token_id = None, tokenizer.eos_token_id
    GPT2LMHeadModel(config).save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (folder / name).write_bytes((tokenizer_folder / name).read_bytes())


def expected_losses(folder: Path, rows: list[list[dict[str, str]]], end: str | None) -> list[list[float]]:
    """For each row, the loss of each answer token."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    # In transformers 5, GPT2Tokenizer drops SmolLM2's Digits stage, so the ids come from the file itself.
    encoder = Tokenizer.from_file(str(folder / "tokenizer.json"))
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    end = end or tokenizer.eos_token or "\x04"

    def render(messages: list[dict[str, str]], prompt: bool = False) -> str:
        return str(tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=prompt))

    results = []
    for row in rows:
        encoded = encoder.encode(render(row), add_special_tokens=False)
        answers = [
            (len(render(row[:at], prompt=True)), render(row[: at + 1]).rindex(end) + len(end))
            for at, message in enumerate(row)
            if message["role"] == "assistant"
        ]
        ids = torch.tensor(encoded.ids)
        with torch.no_grad():
            losses = torch.nn.functional.cross_entropy(
                model(ids[None]).logits[0, :-1], ids[1:], reduction="none"
            )
        stops = [stop for _, stop in encoded.offsets[1:]]
        results.append(
            [
                float(x)
                for x, stop in zip(losses, stops, strict=True)
                if any(a < stop <= b for a, b in answers)
            ]
        )
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("troupe")
    parser.add_argument("format", choices=["chatml", "llama3", "plain"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--own-weights", action="store_true")
    arguments = parser.parse_args()
    rows = [[{"role": role, "content": text} for role, text in talk] for talk in CONVERSATIONS]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        model = arguments.folder.absolute() if arguments.own_weights else scratch / "start"
        if not arguments.own_weights:
            save_small_model(arguments.folder, model)
        (scratch / "rows.jsonl").write_text("".join(json.dumps({"messages": row}) + "\n" for row in rows))
        (scratch / "run.toml").write_text(
            f"model.from = {json.dumps(str(model))}\noptimizer.learning_rate = 0\n"
            f'data = {{train = "rows.jsonl", chat_format = "{arguments.format}", shuffle = false}}\n'
            'run = {epochs = 1, batch = 1, output = "out"}\n'
        )
        subprocess.run([arguments.troupe, "train", scratch / "run.toml"], check=True)
        steps = [json.loads(line) for line in (scratch / "out/metrics.jsonl").read_text().splitlines()]
        expected = expected_losses(scratch / "out/model", rows, END_TOKENS.get(arguments.format))
    agreed = True
    for step, losses in zip(steps, expected, strict=True):
        error = abs(step["loss"] * len(losses) / sum(losses) - 1)
        print(f"{step['answer_tokens']:.0f} answer tokens of {len(losses)}; the loss is off by {error:.1e}")
        agreed = agreed and step["answer_tokens"] == len(losses) and error <= TOLERANCE
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
