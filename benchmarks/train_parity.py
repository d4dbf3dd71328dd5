"""Holds `troupe train` to PyTorch in float64 on small GPT-2s and Llamas, and exits 1 if they disagree.

    train_parity.py TROUPE [--only layouts|rotary|files]

Run it with a Python that has torch and transformers. Every model is made and saved by transformers, and the
loss and gradient norm of each of 10 steps are compared.
"""

import argparse
import itertools
import json
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from parity_runs import Steps, Verdict, reference, step_errors, train, write_config

TOLERANCE = 1e-4
STEPS = 10


@dataclass
class Case:
    model: dict[str, Any]  # Its config.json, but for the defaults.
    length: int
    batch: int
    dtype: str = "float32"
    most_file_size: str = "1GB"


def gpt2(layers: int, heads: int, width: int, **rest: object) -> dict[str, Any]:
    return dict(model_type="gpt2", n_layer=layers, n_head=heads, n_embd=width, n_positions=64, **rest)


def llama(heads: int, kv_heads: int, width: int, inner: int, **rest: object) -> dict[str, Any]:
    heads_keys = dict(num_attention_heads=heads, num_key_value_heads=kv_heads)
    sizes = dict(num_hidden_layers=2, hidden_size=width, intermediate_size=inner, max_position_embeddings=128)
    return dict(model_type="llama", **heads_keys, **sizes, **rest)


# Round sizes take the packed products. Batches of 3 and 4 leave some of 5 workers without a sequence.
CASES = {
    "round GPT-2": Case(gpt2(2, 4, 64, vocab_size=256), 64, 4),
    "odd GPT-2": Case(gpt2(3, 3, 39, vocab_size=101), 37, 7),
    "round tied Llama": Case(llama(4, 4, 64, 160, vocab_size=256, tie_word_embeddings=True), 64, 6),
    "odd untied Llama": Case(llama(6, 2, 42, 57, vocab_size=101, head_dim=10, pad_token_id=2), 37, 3),
}
ROTARY_CASE = Case(llama(4, 1, 64, 96, vocab_size=101, tie_word_embeddings=True, pad_token_id=1), 96, 2)
ORIGINAL = "original_max_position_embeddings"
SCALINGS: list[tuple[str, dict[str, float]]] = [
    ("default", {}),
    ("dynamic", {"factor": 4.0}),
    ("linear", {"factor": 4.0}),
    ("llama3", {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, ORIGINAL: 64}),
    ("yarn", {"factor": 4.0, ORIGINAL: 32}),
    ("yarn", {"factor": 2.0, ORIGINAL: 64, "beta_fast": 3.0, "beta_slow": 0.5, "attention_factor": 0.9}),
]


def prepare(case: Case, folder: Path) -> Path:
    """Saves the model and the data, and returns the config. Large weights make every detail count."""
    torch.manual_seed(1)
    config = transformers.AutoConfig.for_model(
        **case.model, bos_token_id=0, eos_token_id=0, initializer_range=0.1
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)  # No gain stays 1, and no bias 0.
    saved = Path(tempfile.mkdtemp(dir=folder))
    model.to(getattr(torch, case.dtype)).save_pretrained(saved, max_shard_size=case.most_file_size)
    tokens = np.random.default_rng(1).zipf(1.3, STEPS * case.batch * case.length + 1) % config.vocab_size
    tokens.astype("<u2").tofile(saved / "tokens.bin")
    return write_config(saved, saved, case.length, case.batch, STEPS, rate=1e-3)


def check_layouts(troupe: str, folder: Path, verdict: Verdict) -> None:
    for name, case in CASES.items():
        config = prepare(case, folder)
        expected = reference(config)
        for workers, stage in itertools.product([1, 2, 3, 5], range(4)):
            errors = []
            for micro_batch, recompute in [(1, False), (2, True), (case.batch, False)]:
                layout = dict(workers=workers, zero_stage=stage, micro_batch=micro_batch, recompute=recompute)
                settings = {f"run.{key}": value for key, value in layout.items()}
                errors += step_errors(train(troupe, config, settings), expected)
            verdict.check(f"{name}, {workers} workers, stage {stage}", errors, TOLERANCE)


def check_rotary(troupe: str, folder: Path, verdict: Verdict) -> None:
    config = prepare(ROTARY_CASE, folder)
    file = config.parent / "config.json"
    rest = {key: value for key, value in json.loads(file.read_text()).items() if not key.startswith("rope_")}
    unscaled: Steps = []
    for kind, settings in SCALINGS:
        spellings: dict[str, dict[str, object]] = {
            "new": {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, **settings}},
            "old": {"rope_theta": 500.0, "rope_scaling": {"rope_type": kind, **settings}},
            "oldest": {"rope_theta": 500.0, "rope_scaling": {"type": kind, **settings} if settings else None},
        }
        for spelling, keys in spellings.items():
            file.write_text(json.dumps(rest | keys))
            expected = reference(config)
            unscaled = unscaled or expected
            if kind not in ("default", "dynamic") and max(step_errors(expected, unscaled)) < 10 * TOLERANCE:
                raise RuntimeError(f"{kind} scaling changes too little to be tested on this model")
            errors = step_errors(train(troupe, config, {"run.workers": 2}), expected)
            verdict.check(f"rotary {kind} {settings}, {spelling} spelling", errors, TOLERANCE)


def check_files(troupe: str, folder: Path, verdict: Verdict) -> None:
    for name, dtype, size in itertools.product(CASES, ["float32", "float16", "bfloat16"], ["1GB", "20KB"]):
        config = prepare(replace(CASES[name], dtype=dtype, most_file_size=size), folder)
        errors = step_errors(
            train(troupe, config, {"run.workers": 3, "run.zero_stage": 3}), reference(config)
        )
        files = len(list(config.parent.glob("*.safetensors")))
        verdict.check(f"{name} in {dtype}, {files} files", errors, TOLERANCE)


def main() -> None:
    checks = {"layouts": check_layouts, "rotary": check_rotary, "files": check_files}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("troupe", help="the troupe command")
    parser.add_argument("--only", choices=checks)
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)  # These models are too small to share out.
    verdict = Verdict()
    with tempfile.TemporaryDirectory() as folder:
        for name in [args.only] if args.only else checks:
            checks[name](args.troupe, Path(folder), verdict)
    verdict.exit()


if __name__ == "__main__":
    main()
