"""`troupe serve` beside llama.cpp's server.

    serve_speed.py TROUPE MODEL LLAMA_SERVER [--precision fp32|bf16] [--requests N] [--rounds N] [--save FILE]

MODEL is a folder with HuggingFaceTB/SmolLM2-135M-Instruct. Run it with a Python that has torch, transformers,
gguf and openai. Each round starts each server afresh, and sends it the same greedy requests all at once. No
two prompts share a start. A rate counts new tokens, from the first request to the last token. llama.cpp runs
with and without flash attention, and the faster counts. Exits 1 if the target is missed.
"""

import math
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
from rounds import Figures, Round, argument_parser, take_rounds
from servers import serving
from transformers import AutoModelForCausalLM, AutoTokenizer

TARGET = 1.5
PROMPT_TOKENS = (16, 256)
NEW_TOKENS = (16, 192)


@dataclass
class Request:
    prompt: list[int]
    new_tokens: int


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


def measure(command: list[str], model: str, requests: list[Request]) -> tuple[Figures, list[str]]:
    """Returns the figures, and the text of each answer."""
    with serving(command) as server, ThreadPoolExecutor(len(requests)) as threads:
        client = openai.OpenAI(base_url=server.url + "/v1", api_key="none", max_retries=0)
        ask(client, model, Request(list(range(100, 140)), 8))
        start = time.perf_counter()
        answers = list(threads.map(partial(ask, client, model), requests))
        rate = sum(request.new_tokens for request in requests) / (time.perf_counter() - start)
    waits = [first - start for first, _ in answers]
    figures = {
        "tokens_per_s": rate,
        "median_first_token_s": statistics.median(waits),
        "last_first_token_s": max(waits),
    }
    return figures, [text for _, text in answers]


def one_round(commands: dict[str, list[str]], model: str, requests: list[Request]) -> Round:
    figures, texts = {}, {}
    for name, command in commands.items():
        figures[name], texts[name] = measure(command, model, requests)
    pairs = zip(texts["troupe"], texts["llama_cpp"], strict=True)
    figures["llama_cpp"]["texts_that_begin_alike"] = sum(ours[:40] == theirs[:40] for ours, theirs in pairs)
    return figures


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("troupe", help="the troupe command")
    parser.add_argument("model", type=Path)
    parser.add_argument("llama_server")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--requests", type=int, default=32)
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
        results = take_rounds("serve", lambda: one_round(commands, args.model.name, requests), args)

    prompt_tokens = sum(len(request.prompt) for request in requests)
    new_tokens = sum(request.new_tokens for request in requests)
    print(f"The requests have {prompt_tokens} prompt tokens and {new_tokens} new ones.")
    results.report_ratio("tokens_per_s", TARGET if args.requests >= 32 else -math.inf)
    results.exit()


if __name__ == "__main__":
    main()
