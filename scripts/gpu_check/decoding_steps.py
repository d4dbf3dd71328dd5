"""Times decoding with a model of Llama 3.2 1B's shape, beside PyTorch. A rehearsal shrinks the work."""

import random
import re
from dataclasses import dataclass
from pathlib import Path

from full_size_steps import MODELS
from gpu_memory import rated_bandwidth
from machine import Machine
from peer import compare_with_peer
from random_model import RandomLlama
from training import SMALL_LLAMA
from verdicts import Failed, missed_decoding_targets

LEAST_SHARE_TIMED = 0.9  # Of the new tokens. The rest came while later prompts were being read.


@dataclass(frozen=True)
class Decoding:
    model: RandomLlama
    requests: int
    prompt_tokens: int
    passes: int  # After the one that reads the prompt. Each adds a token to each request.

    def bandwidth_used(self, tokens_per_second: float) -> float:
        """In bytes a second, with the cache as it is in the median pass."""
        cached_tokens = self.requests * (self.prompt_tokens + self.passes // 2)
        return self.model.bytes_read_by_pass(cached_tokens) * tokens_per_second / self.requests


def decoding_of(machine: Machine, requests: int) -> Decoding:
    if machine.rehearsal:
        model = RandomLlama.of({**MODELS["llama-1b"], **SMALL_LLAMA.model, "layers": 1, "inner_width": 64})
        return Decoding(model, min(requests, 3), prompt_tokens=4, passes=6)
    return Decoding(RandomLlama.of(MODELS["llama-1b"]), requests, prompt_tokens=128, passes=256)


def generate_command(machine: Machine, work: Decoding, folder: Path) -> list[str | Path]:
    command: list[str | Path] = [
        machine.troupe,
        "generate",
        folder,
        "--device",
        "cuda",
        "--precision",
        "bf16",
    ]
    command += ["--max-tokens", str(1 + work.passes), "--ignore-end", "--temperature", "0", "--timing"]
    # Equal prompts would share their pages, and so read less of the cache than the peer does.
    draw = random.Random(1)
    for _ in range(work.requests):
        prompt = draw.choices(range(work.model.vocabulary), k=work.prompt_tokens)
        command += ["--tokens", ",".join(map(str, prompt))]
    return command


def steady_rate(timing: str, work: Decoding) -> float:
    """Tokens a second in the median pass, from what `troupe generate --timing` prints."""
    timed = re.search(r"Then (\d+) tokens took", timing)
    median = re.search(r"between a prompt's tokens was ([\d.]+) ms", timing)
    if not timed or not median:
        raise Failed("troupe generate printed no time between tokens")
    tokens = work.requests * work.passes
    if int(timed[1]) < LEAST_SHARE_TIMED * tokens:
        raise Failed(f"only {timed[1]} of {tokens} tokens were timed, so the requests did not run together")
    return work.requests * 1000 / float(median[1])


def describe(work: Decoding, rate: float, bandwidth: float) -> str:
    used = work.bandwidth_used(rate)
    return (
        f"{rate:,.0f} tokens/s, {work.requests * 1000 / rate:.3f} ms a pass, "
        f"{used / bandwidth:.1%} of {bandwidth / 1e9:,.0f} GB/s"
    )


def check_decoding(requests: int, machine: Machine) -> str:
    work = decoding_of(machine, requests)
    bandwidth = rated_bandwidth(machine)

    def time_troupe() -> tuple[float, str]:
        folder = machine.new_folder()
        work.model.write(folder)
        with machine.start(generate_command(machine, work, folder)) as program:
            program.wait()
            rate = steady_rate(program.errors(), work)
        return rate, describe(work, rate, bandwidth)

    def time_peer() -> tuple[float, str]:
        arguments = ["decode", "llama-1b", "--batch", str(work.requests), *(["--tiny"] * machine.rehearsal)]
        arguments += ["--prompt-tokens", str(work.prompt_tokens), "--steps", str(work.passes)]
        (report,) = machine.run_pytorch("torch_tuned.py", *arguments)
        rate = report["tokens_per_s"]
        return rate, f"{describe(work, rate, bandwidth)}, with {report['peer']}"

    def missed_targets(rate: float, peer_rate: float | None) -> list[str]:
        return missed_decoding_targets(work.requests, rate, peer_rate, work.bandwidth_used(rate) / bandwidth)

    return compare_with_peer(machine, time_troupe, time_peer, missed_targets)
