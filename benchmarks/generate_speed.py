"""Troupe's decoding speed beside that of transformers and llama.cpp.

    generate_speed.py TROUPE MODEL [--precision fp32|bf16] [--llama-bench PATH] [--tokens N] [--rounds N]
                      [--save FILE]

MODEL is a folder with GPT-2 or a Llama. Run it with a Python that has torch, transformers and gguf. The
contenders take turns. A rate counts from the first new token of a greedy continuation to the last.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from gguf_files import write_gguf
from rounds import argument_parser, take_rounds
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

PROMPT = "The history of the theatre begins"


class Stopwatch:
    """A streamer for transformers, which notes when the prompt and each new token come."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _tokens: object) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        self.times.pop(0)


def transformers_rate(model: PreTrainedModel, prompt: torch.Tensor, tokens: int) -> float:
    watch = Stopwatch()
    model.generate(prompt, do_sample=False, max_new_tokens=tokens, streamer=watch)
    return (len(watch.times) - 1) / (watch.times[-1] - watch.times[0])


def troupe_rate(command: list[str], tokens: int) -> float:
    times = []
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        while os.read(process.stdout.fileno(), 4096):
            times.append(time.perf_counter())
    if process.returncode != 0:
        sys.exit("troupe generate failed")
    return (tokens - 1) / (times[-1] - times[0])


def llama_cpp_rate(bench: str, file: Path, tokens: int) -> float:
    threads = len(os.sched_getaffinity(0))
    options = f"--n-prompt 0 --n-gen {tokens} --threads {threads} --repetitions 1 --output json".split()
    output = subprocess.check_output([bench, "--model", str(file), *options], stderr=subprocess.DEVNULL)
    return float(json.loads(output)[0]["avg_ts"])


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("troupe", help="the troupe command")
    parser.add_argument("model")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--llama-bench", help="llama.cpp's benchmark program")
    parser.add_argument("--tokens", type=int, default=128)
    args = parser.parse_args()

    command = [args.troupe, "generate", args.model, "--prompt", PROMPT, "--temperature=0"]
    command += [f"--max-tokens={args.tokens}", f"--precision={args.precision}"]
    if len(json.loads(subprocess.check_output([*command, "--json"]))["tokens"]) != args.tokens:
        sys.exit("the text ends early; ask for fewer tokens")
    dtype = torch.float32 if args.precision == "fp32" else torch.bfloat16
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=dtype)
    prompt = AutoTokenizer.from_pretrained(args.model)(PROMPT, return_tensors="pt")["input_ids"]
    transformers_rate(model, prompt, 4)

    contenders: dict[str, Callable[[], float]] = {
        "troupe": lambda: troupe_rate(command, args.tokens),
        "transformers": lambda: transformers_rate(model, prompt, args.tokens),
    }
    with tempfile.TemporaryDirectory() as folder:
        if args.llama_bench:
            file = Path(folder) / "model.gguf"
            write_gguf(model, file)
            contenders["llama_cpp"] = lambda: llama_cpp_rate(args.llama_bench, file, args.tokens)
        results = take_rounds(
            "generate", lambda: {name: {"tokens_per_s": rate()} for name, rate in contenders.items()}, args
        )
    results.report_ratio("tokens_per_s")


if __name__ == "__main__":
    main()
