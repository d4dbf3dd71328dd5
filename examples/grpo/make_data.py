#!/usr/bin/env python3
"""Writes sums for grpo.toml beside this file. No held-out sum is in the training rows, in either order."""

import itertools
import json
import random
from pathlib import Path

HELD_OUT_ROWS = 100


def main() -> None:
    draw = random.Random(0)
    pairs = [draw.sample(pair, 2) for pair in itertools.combinations(range(1, 41), 2)]
    draw.shuffle(pairs)
    lines = [json.dumps({"prompt": f"What is {a} + {b}?", "answer": a + b}) + "\n" for a, b in pairs]
    folder = Path(__file__).parent
    (folder / "held_out.jsonl").write_text("".join(lines[:HELD_OUT_ROWS]))
    (folder / "train.jsonl").write_text("".join(lines[HELD_OUT_ROWS:]))


if __name__ == "__main__":
    main()
