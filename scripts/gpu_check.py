"""Checks Troupe on this machine's GPUs. Run it as scripts/gpu-check, which builds first."""

import argparse
import array
import contextlib
import importlib.util
import json
import os
import random
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpu_pack import BUNDLED_LIBRARIES, ROOT, PackError, pack

BUDGET_SECONDS = 465
H100_TOKENS_PER_SECOND = 450_000
WARMUP_STEPS = 3


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


@dataclass(frozen=True)
class Workload:
    layers: int
    heads: int
    width: int
    context: int
    vocabulary: int
    batch: int
    steps: int


SMALL = Workload(layers=2, heads=2, width=64, context=32, vocabulary=301, batch=5, steps=6)
GPT2_GPU = Workload(layers=12, heads=12, width=768, context=1024, vocabulary=50257, batch=32, steps=23)
Metrics = list[dict[str, float]]


def wheel_library_folders() -> list[Path]:
    """Where NVIDIA's Python wheels keep cuBLAS, cuDNN and NCCL, which is off the loader's path."""
    package = importlib.util.find_spec("nvidia")
    roots = (package.submodule_search_locations or []) if package else []
    return sorted(folder for root in roots for folder in Path(root).glob("*/lib"))


@dataclass
class Session:
    """Runs programs against one deadline, and keeps the output of each in a log."""

    build: Path
    logs: Path
    scratch: Path
    deadline: float = field(default_factory=lambda: time.monotonic() + BUDGET_SECONDS)

    def troupe_environment(self) -> dict[str, str]:
        environment = {name: value for name, value in os.environ.items() if name != "TROUPE_ADDRESS"}
        bundled = self.build / BUNDLED_LIBRARIES
        if bundled.exists():
            folders = [bundled, environment.get("LD_LIBRARY_PATH"), *wheel_library_folders()]
            environment["LD_LIBRARY_PATH"] = ":".join(str(folder) for folder in folders if folder)
        return environment

    def run(self, name: str, command: Sequence[str | Path], seconds: float, ours: bool = True) -> str:
        """Returns standard output."""
        seconds = min(seconds, self.deadline - time.monotonic())
        if seconds <= 0:
            raise Failed("no time was left")
        output, errors = self.logs / f"{name}.out", self.logs / f"{name}.err"
        environment = self.troupe_environment() if ours else None
        with output.open("w") as stdout, errors.open("w") as stderr:
            process = subprocess.Popen(
                command, stdout=stdout, stderr=stderr, env=environment, start_new_session=True
            )
        try:
            status = process.wait(seconds)
            problem = f"ended with status {status}" if status != 0 else None
        except subprocess.TimeoutExpired:
            problem = f"took more than {seconds:.0f} s"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if problem:
            print(output.read_text(errors="replace")[-1500:], errors.read_text(errors="replace")[-1500:])
            raise Failed(f"{name} {problem}")
        return output.read_text(errors="replace")

    def gpu_names(self) -> list[str]:
        report = json.loads(self.run("doctor-json", [self.build / "bin/troupe", "doctor", "--json"], 30))
        return [gpu["name"] for gpu in report["gpus"]]

    def test(self, name: str, tags: str, seconds: float, under: Sequence[str] = ()) -> str:
        """Runs hardware tests, and returns Catch2's count of them."""
        output = self.run(name, [*under, self.build / "tests/gpu-hardware-test", tags], seconds)
        counts = [line for line in output.splitlines() if line.startswith("All tests passed")]
        if not counts:
            raise Failed(f"no test matches {tags}")
        return counts[0]

    def train(self, name: str, workload: Workload, seconds: float, **run: str | int) -> Metrics:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        count = workload.steps * workload.batch * workload.context + 1
        tokens = random.Random(1).choices(range(workload.vocabulary), k=count)
        (folder / "tokens.bin").write_bytes(array.array("H", tokens).tobytes())
        shape = ("layers", "heads", "width", "context", "vocabulary")
        sections: dict[str, dict[str, str | int]] = {
            "model": {"architecture": "gpt2", **{key: getattr(workload, key) for key in shape}},
            "data": {"train": "tokens.bin", "sequence_length": workload.context},
            "run": {"steps": workload.steps, "batch": workload.batch, "workers": 1, "output": "run", **run},
        }
        lines = []
        for section, settings in sections.items():
            lines += [f"[{section}]", *(f"{key} = {json.dumps(value)}" for key, value in settings.items())]
        (folder / "config.toml").write_text("\n".join(lines) + "\n")
        self.run(name, [self.build / "bin/troupe", "train", folder / "config.toml"], seconds)
        metrics = [json.loads(line) for line in (folder / "run/metrics.jsonl").read_text().splitlines()]
        shutil.rmtree(folder)
        return metrics


def largest_difference(expected: Metrics, actual: Metrics, tolerance: float, what: str) -> float:
    """Compares each step's loss and gradient norm, relatively."""
    if len(actual) != len(expected):
        raise Failed(f"{what} ran {len(actual)} steps, not {len(expected)}")
    largest = 0.0
    for step, (wanted, got) in enumerate(zip(expected, actual, strict=True), 1):
        for key in ("loss", "grad_norm"):
            difference = abs(got[key] / wanted[key] - 1)
            if not difference <= tolerance:
                raise Failed(f"{what}: {key} at step {step} is {got[key]}, and {wanted[key]} on the CPU")
            largest = max(largest, difference)
    return largest


def check_doctor(session: Session) -> str:
    print(session.run("doctor", [session.build / "bin/troupe", "doctor"], 30))
    names = session.gpu_names()
    if not names:
        raise Failed("there is no GPU to check")
    return ", ".join(names)


def check_kernels(session: Session) -> str:
    return session.test("kernels", "[kernels],[large],[training],[memory]", 120)


def check_parity(session: Session) -> str:
    cpu = session.train("parity-cpu", SMALL, 30, device="cpu")
    fp32 = session.train("parity-fp32", SMALL, 30, device="cuda")
    bf16 = session.train("parity-bf16", SMALL, 45, device="cuda", precision="bf16")
    return (
        f"fp32 is within {largest_difference(cpu, fp32, 1e-4, 'fp32'):.1e} of the CPU, "
        f"and bf16 within {largest_difference(cpu, bf16, 3e-2, 'bf16'):.1e}"
    )


def check_nccl(session: Session) -> str:
    session.test("nccl-one-rank", "[nccl]", 45)
    if len(session.gpu_names()) < 2:
        return "one rank only, as there is one GPU: nothing was exchanged"
    cpu = session.train("nccl-cpu", SMALL, 30, device="cpu")
    differences = []
    for stage in (0, 1):
        gpus = session.train(f"nccl-zero-{stage}", SMALL, 45, device="cuda", workers=2, zero_stage=stage)
        differences.append(largest_difference(cpu, gpus, 1e-4, f"ZeRO {stage} on two GPUs"))
    return f"two GPUs are within {max(differences):.1e} of the CPU"


def check_speed(session: Session) -> str:
    metrics = session.train("speed-troupe", GPT2_GPU, 90, device="cuda", precision="bf16")
    rate = statistics.median(step["tokens_per_s"] for step in metrics[WARMUP_STEPS:])
    result = f"gpt2-gpu at {rate:,.0f} tokens/s"
    too_slow = "H100" in session.gpu_names()[0] and rate < H100_TOKENS_PER_SECOND
    if too_slow:
        result += f", under the {H100_TOKENS_PER_SECOND:,} that an H100 should reach"
    if not all(importlib.util.find_spec(module) for module in ("torch", "transformers")):
        raise (Failed if too_slow else Skipped)(f"{result}; there is no PyTorch with transformers to compare")

    peer = [sys.executable, str(ROOT / "benchmarks/peers/torch_train.py"), "--model", "gpt2-gpu"]
    peer += ["--device", "cuda", "--compile", "--bf16", "--steps", str(GPT2_GPU.steps - WARMUP_STEPS)]
    try:
        report = json.loads(session.run("speed-pytorch", peer, 210, ours=False).splitlines()[-1])
    except Failed as failure:
        raise Failed(f"{result}; {failure}") from None
    result += (
        f"; {report['peer']}, compiled, at {report['tokens_per_s']:,} ({rate / report['tokens_per_s']:.2f}x)"
    )
    if too_slow or rate < report["tokens_per_s"]:
        raise Failed(result)
    return result


def check_sanitizer(session: Session) -> str:
    sanitizer = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
    if not sanitizer:
        raise Skipped("compute-sanitizer is not installed")
    tools = ("memcheck", "racecheck", "synccheck")
    for tool in tools:
        # Only Troupe's kernels, since cuBLAS's would take most of the time. Troupe checks each API call.
        under = [sanitizer, "--tool", tool, "--error-exitcode", "1", "--kernel-name", "kns=troupe"]
        session.test(f"sanitizer-{tool}", "[kernels]", 90, [*under, "--report-api-errors", "no"])
    return f"{', '.join(tools)}: no errors"


STEPS: dict[str, Callable[[Session], str]] = {
    "doctor": check_doctor,
    "kernels": check_kernels,
    "parity": check_parity,
    "nccl": check_nccl,
    "speed": check_speed,
    "sanitizer": check_sanitizer,
}


def run_steps(session: Session, names: list[str]) -> bool:
    summary = []
    for name in names:
        start = time.monotonic()
        try:
            verdict, detail = "passed", STEPS[name](session)
        except Skipped as reason:
            verdict, detail = "skipped", str(reason)
        except Failed as reason:
            verdict, detail = "FAILED", str(reason)
        summary.append((verdict, f"{verdict:<9}{name:<11}{time.monotonic() - start:4.0f} s  {detail}"))
        print(summary[-1][1], flush=True)
        if verdict == "FAILED" and name == "doctor":
            break
    table = "".join(f"{line}\n" for _, line in summary)
    (session.logs / "summary.txt").write_text(table)
    print(f"\n{table}The logs are in {session.logs}")
    return all(verdict != "FAILED" for verdict, _ in summary)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__, allow_abbrev=False)
    parser.add_argument("--only", nargs="+", choices=STEPS, help="run just these steps, after doctor")
    parser.add_argument("--logs", type=Path, help="keep the logs here, not in a new temporary folder")
    parser.add_argument("--pack", type=Path, metavar="ARCHIVE", help="write a .tar.gz instead of checking")
    parser.add_argument("--build", type=Path, help="use this finished build folder, and build nothing")
    args = parser.parse_args()
    build = (args.build or ROOT / "build/release").resolve()

    if args.pack:
        if args.only or args.logs:
            parser.error("--pack checks nothing, so it takes neither --only nor --logs")
        pack(build, args.pack)
        return 0
    logs = args.logs or Path(tempfile.mkdtemp(prefix="troupe-gpu-check-"))
    logs.mkdir(parents=True, exist_ok=True)
    names = [name for name in STEPS if name == "doctor" or name in (args.only or STEPS)]
    with tempfile.TemporaryDirectory() as scratch:
        return 0 if run_steps(Session(build, logs, Path(scratch)), names) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (OSError, PackError) as error:
        sys.exit(f"gpu-check: {error}")
