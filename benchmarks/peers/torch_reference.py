"""What PyTorch computes for a training config: one JSON line per step, as in metrics.jsonl.

    torch_reference.py CONFIG.toml [--device cuda] [--dtype float32]

Covers configs with `model.from`, perhaps `lora.from`, a `.bin` file, `shuffle = false` and a constant rate.
One process, float64 by default, the whole batch at once: `workers`, `zero_stage` and `micro_batch`
must not change these numbers, so they are not read.
"""

import argparse
import json
import sys
import tomllib
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float64")
    args = parser.parse_args()
    path = args.config
    config = tomllib.loads(path.read_text())
    data, settings, run = config["data"], config["optimizer"], config["run"]
    if data["shuffle"] or settings["schedule"] != "constant":
        sys.exit('the reference needs shuffle = false and schedule = "constant"')

    model = AutoModelForCausalLM.from_pretrained(path.parent / config["model"]["from"])
    if "lora" in config:
        from peft import PeftModel  # noqa: PLC0415 - only these configs need it

        model = PeftModel.from_pretrained(model, path.parent / config["lora"]["from"], is_trainable=True)
    model = model.to(args.device, getattr(torch, args.dtype)).eval()  # eval() switches dropout off
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(
        [
            {"params": [p for p in parameters if p.dim() >= 2], "weight_decay": settings["weight_decay"]},
            {"params": [p for p in parameters if p.dim() < 2], "weight_decay": 0.0},
        ],
        lr=settings["learning_rate"],
        betas=tuple(settings["betas"]),
        eps=settings["epsilon"],
    )

    tokens = torch.from_numpy(np.fromfile(path.parent / data["train"], "<u2").astype(np.int64))
    length, batch = data["sequence_length"], run["batch"]
    sequences = tokens.unfold(0, length + 1, length)
    if len(sequences) < run["steps"] * batch:
        sys.exit("the reference needs a token file that lasts for every step")

    for step in range(run["steps"]):
        rows = sequences[step * batch : (step + 1) * batch].to(args.device)
        logits = model(rows[:, :-1]).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(parameters, settings["clip_norm"])
        optimizer.step()
        optimizer.zero_grad()
        print(json.dumps({"step": step + 1, "loss": loss.item(), "grad_norm": norm.item()}))


if __name__ == "__main__":
    main()
