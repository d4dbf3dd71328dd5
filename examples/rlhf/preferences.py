"""Synthetic preference pairs. No person wrote or ranked them: the rule in `score` does.

A prompt asks to praise or to mock an animal, and an answer is three words. Each word in the tone that was
asked for scores 1, each in the other tone -1, and any other word 0. Words after the third count for nothing.
"""

import itertools
import json
import random
from pathlib import Path

TONES = {"Praise": ["kind", "wise", "brave", "fair"], "Mock": ["dull", "rude", "lazy", "vain"]}
PLAIN_WORDS = ["tall", "grey", "old", "shy"]
ALL_WORDS = [*TONES["Praise"], *TONES["Mock"], *PLAIN_WORDS]
OWNERS = ["a", "my", "the", "our", "her", "his", "that", "this", "your", "one"]
ANIMALS = "ant ape bat bee cat cod cow dog eel elk emu fly fox gnu hen jay owl pig ram rat yak"
ANIMALS += " crow deer frog goat"
WORDS_IN_AN_ANSWER = 3


def score(prompt: str, answer: str) -> int:
    asked = prompt.split()[0]
    words = answer.split()[:WORDS_IN_AN_ANSWER]
    return sum((1 if tone == asked else -1) for word in words for tone in TONES if word in TONES[tone])


def draw_pair(prompt: str, generator: random.Random) -> dict[str, str]:
    """Two answers of random words, drawn again until their scores differ."""
    while True:
        answers = [" ".join(generator.choices(ALL_WORDS, k=WORDS_IN_AN_ANSWER)) for _ in range(2)]
        rejected, chosen = sorted(answers, key=lambda answer: score(prompt, answer))
        if score(prompt, chosen) != score(prompt, rejected):
            return {"prompt": prompt, "chosen": chosen, "rejected": rejected, "source": "synthetic"}


def write_pairs(train: Path, held_out: Path, seed: int) -> None:
    """No prompt is in both files."""
    generator = random.Random(seed)
    prompts = [" ".join(words) + "." for words in itertools.product(TONES, OWNERS, ANIMALS.split())]
    generator.shuffle(prompts)
    for path, own, count in ((held_out, prompts[:100], 500), (train, prompts[100:], 20_000)):
        pairs = (draw_pair(own[row % len(own)], generator) for row in range(count))
        path.write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
