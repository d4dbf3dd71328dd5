"""Holds `troupe train` to PyTorch in float64 on small models of every family, and exits 1 if they disagree.

    train_parity.py TROUPE [--only layouts|lora|packing|rotary|files]

Run it with a Python that has torch, transformers and peft. Every model is made and saved by transformers.
The loss and gradient norm of each of 10 steps are compared.
"""

import argparse
import itertools
import json
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import peft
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
    return dict(model_type="llama", **heads_keys, **sizes) | rest


def odd(model_type: str, **rest: object) -> Case:
    return Case(llama(6, 3, 42, 57, vocab_size=101, head_dim=10, model_type=model_type, **rest), 37, 3)


# Round sizes take the packed products. Batches of 3 and 4 leave some of 5 workers without a sequence.
CASES = {
    "round GPT-2": Case(gpt2(2, 4, 64, vocab_size=256), 64, 4),
    "odd GPT-2": Case(gpt2(3, 3, 39, vocab_size=101), 37, 7),
    "round tied Llama": Case(llama(4, 4, 64, 160, vocab_size=256, tie_word_embeddings=True), 64, 6),
    "odd untied Llama": Case(llama(6, 2, 42, 57, vocab_size=101, head_dim=10, pad_token_id=2), 37, 3),
    "odd Llama with biases": odd("llama", attention_bias=True, mlp_bias=True),
    "odd Mistral": odd("mistral", sliding_window=7),
    "odd Qwen2": odd("qwen2", use_sliding_window=True, sliding_window=9, max_window_layers=1),
    "odd Qwen3": odd("qwen3", tie_word_embeddings=True),
}
# Each is (workers, tensor_parallel).
MESHES = [(1, 1), (2, 1), (3, 1), (5, 1), (2, 2), (3, 3), (4, 2)]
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


def check_every_layout(troupe: str, config: Path, label: str, verdict: Verdict, **more: object) -> None:
    expected = reference(config)
    for workers, tensor_parallel in MESHES:
        errors = []
        for stage, lean in itertools.product(range(4), [False, True]):
            layout: dict[str, object] = dict(
                workers=workers, tensor_parallel=tensor_parallel, zero_stage=stage
            )
            if lean:
                layout |= dict(micro_batch=1 + stage % 2, recompute=True, offload=True)
            settings = {f"run.{key}": value for key, value in layout.items()}
            errors += step_errors(train(troupe, config, settings | more), expected)
        verdict.check(f"{label}, {workers} workers in groups of {tensor_parallel}", errors, TOLERANCE)


def check_layouts(troupe: str, folder: Path, verdict: Verdict) -> None:
    for name, case in CASES.items():
        check_every_layout(troupe, prepare(case, folder), name, verdict)


def check_saved_adapter(troupe: str, config: Path, case: Case, label: str, verdict: Verdict) -> None:
    """PEFT's loss with the adapter that Troupe saved, and transformers' with the merged model."""
    base, adapter, merged = config.parent, config.parent / "out/model", config.parent / "merged"
    ours = train(troupe, config, {"data.validation": str(base / "tokens.bin")})[-1]["validation_loss"]
    subprocess.run([troupe, "merge", adapter, merged], check=True, capture_output=True)
    tokens = torch.from_numpy(np.fromfile(base / "tokens.bin", "<u2").astype(np.int64))
    rows = tokens.unfold(0, case.length + 1, case.length)
    errors = []
    for model in (
        peft.AutoPeftModelForCausalLM.from_pretrained(adapter),
        transformers.AutoModelForCausalLM.from_pretrained(merged),
    ):
        logits = model.eval()(rows[:, :-1]).logits.flatten(0, 1)
        errors.append(abs(ours / torch.nn.functional.cross_entropy(logits, rows[:, 1:].flatten()).item() - 1))
    verdict.check(f"{label}, loaded by PEFT and merged", errors, TOLERANCE)


def check_lora(troupe: str, folder: Path, verdict: Verdict) -> None:
    for name, case in CASES.items():
        if name.startswith("round"):
            continue
        config = prepare(case, folder)
        targets = ["q_proj", "v_proj", "up_proj"] if "untied" in name else "all-linear"
        lora = peft.LoraConfig(
            r=3, lora_alpha=5, target_modules=targets, init_lora_weights=False, fan_in_fan_out="GPT" in name
        )
        model = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(config.parent), lora)
        model.save_pretrained(config.parent / "adapter")
        config.write_text(config.read_text() + '[lora]\nfrom = "adapter"\n')
        check_every_layout(troupe, config, f"LoRA on {name}", verdict)
        check_saved_adapter(troupe, config, case, f"LoRA on {name}", verdict)


def check_packing(troupe: str, folder: Path, verdict: Verdict) -> None:
    """The reference's sequences become rows, and a pass of the context's length holds several."""
    for name, case in CASES.items():
        if name.startswith("round"):
            continue
        length = 17
        config = prepare(replace(case, length=length, batch=7), folder)
        tokens, rows = np.fromfile(config.parent / "tokens.bin", "<u2").tolist(), config.parent / "rows.jsonl"
        sequences = (tokens[at : at + length + 1] for at in range(0, len(tokens) - 1, length))
        rows.write_text("".join(json.dumps({"input_ids": ids}) + "\n" for ids in sequences))
        packed = {"data.train": str(rows), "data.packing": True, "data.sequence_length": 60}
        check_every_layout(troupe, config, f"packed {name}", verdict, **packed)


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
    checks = {
        "layouts": check_layouts,
        "lora": check_lora,
        "packing": check_packing,
        "rotary": check_rotary,
        "files": check_files,
    }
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
