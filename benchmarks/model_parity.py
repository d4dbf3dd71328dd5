"""Holds Troupe to tokenizers and transformers on real models, and exits 1 if they disagree.

    model_parity.py BUILD [MODEL...]

Run it through scripts/check-models, or with a Python that has torch and transformers. BUILD holds troupe and
troupe-model-probe. A MODEL is a folder, or a name to download from Hugging Face.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import snapshot_download
from parity_runs import Verdict, reference, step_errors, train, write_config
from tokenizers import Tokenizer

MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
PROSE = (Path(__file__).parent.parent / "LICENSE").read_text()
AWKWARD_TEXTS = [
    "She'll say: «Déjà vu, naïve Ångström!» IT'S over, they'd've said; de\u0301ja\u0300, ǅ, ß and İ.",
    "世界你好、こんにちは\u3000안녕 สวัสดี مرحبا שלום नमस्ते 𠜎",
    "🙂👩\u200d👩\u200d👧 🇳🇿 👍🏽 ❤\ufe0f",
    "  Two spaces,\ta tab,\n\n\nthree breaks, no\u00a0break,\u2003em,\u2028line,\u200bzero,\x0b\x0c\x85   \n",
    "1234567.89 € ½ ٣٤ x² Ⅷ 3.14e-10",
    "<|endoftext|> <|im_start|>user\nHi<|im_end|>\n<|im_end <|endoftext|><|endoftext|>",
]
PROMPTS = ["The café's first customer", "<|im_start|>user\nWhat is 2 + 2?<|im_end|>\n", "def main():\n   "]


def mixed_texts() -> list[str]:
    """Seeded splices of the awkward texts, which put every kind of character next to every other."""
    draw = random.Random(1)
    source = "".join(AWKWARD_TEXTS) + "\r\n\ufeff"
    starts = [[draw.randrange(len(source)) for _ in range(12)] for _ in range(2000)]
    return ["".join(source[at : at + draw.randint(1, 14)] for at in text) for text in starts]


def load(folder: Path) -> torch.nn.Module:
    model, found = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    if found["missing_keys"] or found["mismatched_keys"]:
        raise RuntimeError(f"transformers does not find all its weights in {folder}: {found}")
    return model.eval().requires_grad_(False)


class Comparison:
    def __init__(self, build: Path, model: Path, verdict: Verdict) -> None:
        self.troupe = str(build / "bin/troupe")
        self.probe = build / "libexec/troupe-model-probe"
        self.model = model
        self.verdict = verdict
        self.tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))

    def ask(self, question: str, about: object) -> bytes:
        return subprocess.check_output([self.probe, question, self.model], input=json.dumps(about).encode())

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)

    def check_tokens(self) -> None:
        texts = ["", PROSE, *AWKWARD_TEXTS, *mixed_texts()]
        wrong = []
        for text, answer in zip(texts, json.loads(self.ask("encode", texts)), strict=True):
            ids = self.encode(text)
            if answer != [ids, self.tokenizer.decode(ids, skip_special_tokens=False)]:
                wrong.append(text)
        example = f", such as {min(wrong, key=len)!r}" if wrong else ""
        self.verdict.check(f"texts of {len(texts)} whose ids or decoding differ{example}", [len(wrong)], 0)

    def check_logits(self, peer: torch.nn.Module) -> None:
        prose = self.encode(PROSE)
        prompts = [*map(self.encode, AWKWARD_TEXTS + PROMPTS), prose[:1], prose[:1024]]
        ours = np.frombuffer(self.ask("logits", prompts), np.float32).reshape(len(prompts), -1)
        theirs = [peer(torch.tensor([ids]), logits_to_keep=1).logits[0, -1].numpy() for ids in prompts]
        errors = np.abs(ours - np.stack(theirs)).max(axis=1).tolist()
        self.verdict.check("logits after prompts of 1 to 1,024 tokens, absolutely", errors, 1e-3)

    def check_greedy(self, peer: torch.nn.Module) -> None:
        wrong = 0
        for prompt in PROMPTS:
            command = [
                self.troupe,
                "generate",
                str(self.model),
                "--temperature=0",
                "--max-tokens=30",
                "--json",
            ]
            ours = json.loads(subprocess.check_output([*command, "--prompt", prompt]))["tokens"]
            ids = torch.tensor([self.encode(prompt)])
            theirs = peer.generate(
                ids, attention_mask=torch.ones_like(ids), do_sample=False, max_new_tokens=30
            )
            wrong += ours != theirs[0, ids.shape[1] :].tolist()
        self.verdict.check(f"greedy continuations of {len(PROMPTS)} that differ", [wrong], 0)

    def check_fine_tuning(self, folder: Path) -> None:
        """Troupe reads the text, and PyTorch the ids that tokenizers gives for it."""
        length = 32
        text = folder / "text.txt"
        text.write_text("\n".join(reversed(AWKWARD_TEXTS)))
        ids = self.encode(text.read_text())
        np.array(ids, "<u2").tofile(folder / "tokens.bin")
        config = write_config(folder, self.model, length, batch=2, steps=3, rate=2e-5)
        data = {"data.train": str(text), "data.validation": str(text)}
        ours = train(self.troupe, config, {**data, "run.workers": 2, "run.zero_stage": 3})
        self.verdict.check("loss and gradient norm of 3 steps", step_errors(ours, reference(config)), 1e-4)

        rows = torch.tensor(ids).unfold(0, length + 1, length)
        logits = load(folder / "out/model")(rows[:, :-1]).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten()).item()
        error = abs(ours[-1]["validation_loss"] / loss - 1)
        self.verdict.check("the tuned model's loss in transformers", [error], 1e-4)

    def check_chat(self) -> None:
        script = Path(__file__).parent / "chat_parity.py"
        run = subprocess.run([sys.executable, script, self.troupe, "chatml", self.model, "--own-weights"])
        self.verdict.check("chat_parity.py's exit status", [abs(run.returncode)], 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("models", nargs="*", default=MODELS)
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()
    verdict = Verdict()
    for name in args.models:
        print(name, flush=True)
        wanted = {"allow_patterns": ["*.json", "*.safetensors"], "ignore_patterns": ["*/*"]}
        model = Path(name if Path(name).is_dir() else snapshot_download(name, **wanted)).absolute()
        comparison = Comparison(args.build, model, verdict)
        comparison.check_tokens()
        peer = load(model)
        comparison.check_logits(peer)
        comparison.check_greedy(peer)
        del peer
        with tempfile.TemporaryDirectory() as folder:
            comparison.check_fine_tuning(Path(folder))
        if comparison.tokenizer.token_to_id("<|im_start|>") is not None:
            comparison.check_chat()
    verdict.exit()


if __name__ == "__main__":
    main()
