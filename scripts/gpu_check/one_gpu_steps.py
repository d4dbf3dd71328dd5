"""Steps that compare one GPU's results with the CPU's."""

import json
import random
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

from machine import Gpu, Machine, Variables
from training import SMALL_LLAMA, SMALL_MODELS, Training, Workload, read_metrics, shape, write_config
from verdicts import TOLERANCES, Failed, Metrics, Skipped, require_close

SENTENCE = "The quick brown fox jumps over the lazy dog. "


def check_doctor(machine: Machine) -> str:
    """Fails for a problem that would spoil other steps. They still run, if there is a GPU."""
    with machine.start([machine.troupe, "doctor", "--json"]) as program:
        program.wait_for_end()  # Its status is 1 for a GPU that cannot be used.
        report = json.loads(program.output() or program.wait())
    machine.gpus = [Gpu(gpu["index"], gpu["uuid"], gpu["name"]) for gpu in report["gpus"]]
    if not machine.gpus:
        raise Failed("there is no GPU to check; --rehearse tries the steps without one")
    libraries = ", ".join(f"{each['name']} {each['loaded'] or 'missing'}" for each in report["libraries"])
    problems = [check for check in report["checks"] if check["verdict"] != "ok"]
    lines = [
        f"{', '.join(gpu.name for gpu in machine.gpus)}; driver {report['driver']['release']}; {libraries}"
    ]
    lines += [f"{check['verdict']}: {check['subject']}: {check['detail']}" for check in problems]
    if not report["cuda_usable"] or not all(library["loaded"] for library in report["libraries"]):
        raise Failed("\n".join(lines))
    return "\n".join(lines)


def check_kernels(machine: Machine) -> str:
    tags = ["[memory]", "[training]", "[kernels]", "[large]"]
    return machine.run_cases({tag: partial(machine.run_tests, tag) for tag in tags})


def run_pipeline(machine: Machine) -> str:
    program = "tests/emulated-pipeline" if machine.rehearsal else "examples/gpu_pipeline"
    output = machine.run([machine.build / program]).strip()
    if output != "the last sum is 10035":
        raise Failed(f"it printed {output!r}")
    return output


def check_arrays(machine: Machine) -> str:
    tags = ["[one-gpu]", "[two-gpus]"][: len(machine.gpus)]
    visible = {"CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in machine.gpus[:2])}
    tests = {
        tag: partial(machine.run_tests, tag, program="gpu-arrays-test", variables=visible) for tag in tags
    }
    return machine.run_cases({**tests, "the example": partial(run_pipeline, machine)})


def check_sanitizer(machine: Machine) -> str:
    if machine.rehearsal:
        raise Skipped("compute-sanitizer needs a real GPU")
    sanitizer = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
    if not sanitizer:
        raise Skipped("compute-sanitizer is not installed")
    # Only Troupe's kernels, since cuBLAS's would take most of the time. Troupe checks each API call itself.
    options = ["--error-exitcode", "1", "--kernel-name", "kns=troupe", "--report-api-errors", "no"]
    return machine.run_cases(
        {
            tool: partial(machine.run_tests, "[kernels]", [sanitizer, "--tool", tool, *options])
            for tool in ("memcheck", "racecheck", "synccheck")
        }
    )


def compare_with_cpu(machine: Machine, workload: Workload, precision: str) -> str:
    expected = Training(machine, workload, device="cpu").finish()
    actual = Training(machine, workload, precision=precision).finish()
    closeness = require_close(expected, actual, TOLERANCES[precision])
    slowest = max(line["step_s"] for line in actual[1:])
    return f"{closeness}; the slowest step after the first took {slowest:.3f} s"


def check_parity(machine: Machine) -> str:
    return machine.run_cases(
        {
            f"{name} in {precision}": partial(compare_with_cpu, machine, workload, precision)
            for name, workload in SMALL_MODELS.items()
            for precision in TOLERANCES
        }
    )


def write_rows(file: Path, rows: list[dict[str, str]]) -> None:
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))


def uneven_conversations(machine: Machine) -> Workload:
    """Each step's longest row has another length."""
    longest_rows, batch = (24, 70, 41, 130), 3
    draw, text = random.Random(1), SENTENCE * 4
    lengths = [length for most in longest_rows for length in (most, *draw.sample(range(2, most), batch - 1))]
    file = machine.new_folder() / "conversations.jsonl"
    write_rows(file, [{"prompt": text[: n // 2], "completion": text[n // 2 : n]} for n in lengths])
    return Workload(
        {**SMALL_LLAMA.model, "layers": 1, "context": 160},
        length=160,
        batch=batch,
        steps=len(longest_rows),
        data={"train": str(file), "chat_format": "plain"},
    )


def check_conversations(machine: Machine) -> str:
    workload = uneven_conversations(machine)
    return machine.run_cases(
        {each: partial(compare_with_cpu, machine, workload, each) for each in TOLERANCES}
    )


def model_that_knows_the_sentence(machine: Machine, workload: Workload) -> Path:
    """Its likeliest token is far ahead of the next, so that rounding cannot change the choice."""
    file = machine.new_folder() / "text.txt"
    file.write_text(SENTENCE * 100)
    training = Training(
        machine, replace(workload, steps=150, learning_rate=3e-3, data={"train": str(file)}), device="cpu"
    )
    machine.run(training.command)
    return training.output / "model"


def compare_generation(
    machine: Machine, model: Path, temperature: int, options: list[str], variables: Variables | None = None
) -> str:
    command: list[str | Path] = [machine.troupe, "generate", model, "--json", "--max-tokens", "12"]
    command += ["--prompt", SENTENCE[:9], "--prompt", SENTENCE[:19], "--temperature", str(temperature)]
    expected = [text["tokens"] for text in json.loads(machine.run(command))]
    results = json.loads(machine.run([*command, "--device", "cuda", *options], variables))
    actual = [text["tokens"] for text in results]
    if actual != expected:
        raise Failed(f"the tokens are {actual}, and the CPU's are {expected}")
    return f"the CPU's tokens, from devices that hold {results[0]['weight_bytes']} bytes of weights"


def check_generation(machine: Machine) -> str:
    cases = {}
    for name, workload in SMALL_MODELS.items():
        model = model_that_knows_the_sentence(machine, workload)
        # A draw at a high temperature depends on every logit.
        cases[f"{name} in fp32, sampled"] = partial(compare_generation, machine, model, 3, [])
        cases[f"{name} in bf16, greedy"] = partial(
            compare_generation, machine, model, 0, ["--precision", "bf16"]
        )
    return machine.run_cases(cases)


def run_rlhf(machine: Machine, device: str, precision: str) -> dict[str, Metrics]:
    folder = machine.new_folder()
    rows = [{"prompt": str(n), "chosen": "yes"[: 1 + n % 3], "rejected": "no"} for n in range(20)]
    write_rows(folder / "pairs.jsonl", rows)
    write_config(
        folder / "config.toml",
        {
            "model": shape("llama", 1, 2, 32, 32, vocabulary=256),
            "data": {"train": "pairs.jsonl"},
            "optimizer": {"learning_rate": 1e-3},
            "run": {"steps": 2, "batch": 2, "device": device, "precision": precision, "output": "run"},
            "ppo": {"max_answer_tokens": 4},
        },
    )
    machine.run([machine.troupe, "rlhf", folder / "config.toml"])
    return {phase: read_metrics(folder / "run" / phase) for phase in ("1-sft", "2-reward", "3-ppo")}


def check_rlhf(machine: Machine) -> str:
    expected = run_rlhf(machine, "cpu", "fp32")

    def compare(precision: str, phases: list[str]) -> str:
        actual = run_rlhf(machine, "cuda", precision)
        tolerance = max(TOLERANCES[precision], 1e-3)
        # PPO's loss is near 0, where a relative difference means nothing.
        return ", ".join(
            f"{phase} {require_close(expected[phase], actual[phase], tolerance, floor=1)}" for phase in phases
        )

    # In bf16 PPO draws other answers than in fp32, so it only has to finish.
    return machine.run_cases(
        {
            "fp32": partial(compare, "fp32", list(expected)),
            "bf16": partial(compare, "bf16", ["1-sft", "2-reward"]),
        }
    )
