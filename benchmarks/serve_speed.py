"""`troupe serve` beside llama.cpp's server, as one JSON object.

    serve_speed.py TROUPE MODEL LLAMA_SERVER [--precision fp32|bf16] [--requests N] [--rounds N]

MODEL is a folder with HuggingFaceTB/SmolLM2-135M-Instruct. Run it with a Python that has torch, transformers,
gguf and openai. Each round starts each server afresh, and sends it the same greedy requests all at once. No
two prompts share a start. A rate counts new tokens, from the first request to the last token. llama.cpp runs
with and without flash attention, and the faster counts. Exits 1 if the target is missed.
"""

import argparse
import json
import os
import random
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import openai
import torch
from gguf_files import write_gguf
from servers import serving
from transformers import AutoModelForCausalLM, AutoTokenizer

TARGET = 1.5
PROMPT_TOKENS = (16, 256)
NEW_TOKENS = (16, 192)


@dataclass
class Request:
    prompt: list[int]
    new_tokens: int


@dataclass
class Round:
    tokens_per_s: float
    first_token_s: list[float]
    texts: list[str]


def mixed_requests(model: Path, count: int) -> list[Request]:
    """Stretches of the licence, of lengths that are spread evenly."""
    text = AutoTokenizer.from_pretrained(model)((Path(__file__).parents[1] / "LICENSE").read_text()).input_ids
    draw = random.Random(1)
    starts = draw.sample(range(len(text) - PROMPT_TOKENS[1]), count)
    return [Request(text[at : at + draw.randint(*PROMPT_TOKENS)], draw.randint(*NEW_TOKENS)) for at in starts]


def ask(client: openai.OpenAI, model: str, request: Request) -> tuple[float, str]:
    """Returns when the first token came, and the text."""
    chunks = client.completions.create(
        model=model,
        prompt=request.prompt,
        max_tokens=request.new_tokens,
        temperature=0,
        stream=True,
        stream_options={"include_usage": True},
        extra_body={"ignore_eos": True},
    )
    first, text, tokens = 0.0, "", 0
    for chunk in chunks:
        first = first or time.perf_counter()
        text += "".join(choice.text for choice in chunk.choices)
        tokens = chunk.usage.completion_tokens if chunk.usage else tokens
    if tokens != request.new_tokens:
        sys.exit(f"a request for {request.new_tokens} tokens got {tokens}")
    return first, text


def run_round(command: list[str], model: str, requests: list[Request]) -> Round:
    with serving(command) as server, ThreadPoolExecutor(len(requests)) as threads:
        client = openai.OpenAI(base_url=server.url + "/v1", api_key="none", max_retries=0)
        ask(client, model, Request(list(range(100, 140)), 8))
        start = time.perf_counter()
        answers = list(threads.map(partial(ask, client, model), requests))
        rate = sum(request.new_tokens for request in requests) / (time.perf_counter() - start)
    return Round(rate, [first - start for first, _ in answers], [text for _, text in answers])


def summary(rounds: list[Round]) -> dict[str, object]:
    return {
        "tokens_per_s": [round(each.tokens_per_s, 1) for each in rounds],
        "median_first_token_s": [round(statistics.median(each.first_token_s), 2) for each in rounds],
        "last_first_token_s": [round(max(each.first_token_s), 2) for each in rounds],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("troupe", help="the troupe command")
    parser.add_argument("model", type=Path)
    parser.add_argument("llama_server")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--requests", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    requests = mixed_requests(args.model, args.requests)
    dtype = torch.float32 if args.precision == "fp32" else torch.bfloat16
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "model.gguf"
        write_gguf(AutoModelForCausalLM.from_pretrained(args.model, dtype=dtype), file, args.model)
        llama = [args.llama_server, "--model", str(file), "--host", "127.0.0.1", "--offline", "--no-webui"]
        llama += ["--parallel", str(args.requests), "--ctx-size", str(512 * args.requests)]
        llama += ["--threads", str(len(os.sched_getaffinity(0))), "--threads-http", str(args.requests + 2)]
        commands = {
            "troupe": [args.troupe, "serve", str(args.model), "--precision", args.precision],
            "llama_cpp": [*llama, "--flash-attn", "off"],
            "llama_cpp_flash": [*llama, "--flash-attn", "on"],
        }
        rounds: dict[str, list[Round]] = {name: [] for name in commands}
        for _ in range(args.rounds):
            for name, command in commands.items():
                rounds[name].append(run_round(command, args.model.name, requests))

    rates = {name: statistics.median(each.tokens_per_s for each in rounds[name]) for name in rounds}
    ratio = rates.pop("troupe") / max(rates.values())
    pairs = zip(rounds["troupe"][0].texts, rounds["llama_cpp"][0].texts, strict=True)
    report = {
        "precision": args.precision,
        "prompt_tokens": sum(len(request.prompt) for request in requests),
        "new_tokens": sum(request.new_tokens for request in requests),
        **{name: summary(rounds[name]) for name in rounds},
        "texts_that_begin_alike": sum(ours[:40] == theirs[:40] for ours, theirs in pairs),
        "ratio": round(ratio, 2),
    }
    print(json.dumps(report))
    sys.exit(0 if ratio >= TARGET or args.requests < 32 else 1)


if __name__ == "__main__":
    main()
