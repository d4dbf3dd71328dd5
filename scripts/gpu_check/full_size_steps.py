"""Steps on GPT-2 124M and on a model of Llama 3.2 1B's shape. A rehearsal shrinks both."""

import json
import re
import statistics
from dataclasses import replace
from functools import partial

from gpu_memory import with_peak_memory
from kernel_table import MARKS_IN_A_STEP, STEP_MARK, format_table, profile_of, read_trace
from machine import Machine, require_modules
from peer import compare_with_peer
from training import ENDLESS, SMALL_GPT2, SMALL_LLAMA, Training, Workload, read_metrics, shape
from verdicts import BF16_TOLERANCE, Failed, Skipped, missed_speed_targets, require_close

WARMUP_STEPS = 3
PROFILED_STEPS = 5

# The names, shapes, batches and tokens are those of benchmarks/peers/torch_tuned.py.
MODELS = {
    "gpt2": shape("gpt2", 12, 12, 768, 1024, vocabulary=50257),
    "llama-1b": shape(
        "llama", 16, 32, 2048, 2048, vocabulary=128256, kv_heads=8, inner_width=8192, rope_theta=500000
    ),
}
FULL_SIZE = {
    "gpt2": Workload(
        MODELS["gpt2"], 1024, 32, WARMUP_STEPS + 20, token_ids=50000, learning_rate=3e-4, zipf=False
    ),
    "llama-1b": Workload(
        MODELS["llama-1b"], 2048, 8, WARMUP_STEPS + 20, token_ids=50000, learning_rate=3e-4, zipf=False
    ),
}
REHEARSED = {
    "gpt2": replace(SMALL_GPT2, batch=1, steps=WARMUP_STEPS + 2),
    "llama-1b": replace(SMALL_LLAMA, batch=1, steps=WARMUP_STEPS + 2),
}
H100_TOKENS_PER_SECOND = {"gpt2": 500_000, "llama-1b": 0}


def workload_of(machine: Machine, model: str) -> Workload:
    return (REHEARSED if machine.rehearsal else FULL_SIZE)[model]


def check_full_size(machine: Machine) -> str:
    """Three steps from the same random weights, beside `transformers` in fp32."""
    require_modules("torch", "transformers")
    llama, folder = workload_of(machine, "llama-1b"), machine.new_folder()
    machine.run_pytorch("random_llama.py", folder, json.dumps(llama.model))
    workload = replace(llama, model={"from": str(folder)}, batch=2, steps=3, learning_rate=2e-5, zipf=True)
    expected = machine.run_pytorch(
        "torch_reference.py", Training(machine, workload).config, "--dtype", "float32"
    )

    def compare(precision: str, tolerance: float) -> str:
        actual = Training(machine, workload, precision=precision, steps=ENDLESS).first_steps(workload.steps)
        losses = ", ".join(f"{line['loss']:.4f}" for line in actual)
        return f"losses {losses}; {require_close(expected, actual, tolerance)}"

    return machine.run_cases(
        {"fp32": partial(compare, "fp32", 1e-3), "bf16": partial(compare, "bf16", BF16_TOLERANCE)}
    )


def check_startup(machine: Machine) -> str:
    steps = 2
    training = Training(machine, workload_of(machine, "gpt2"), precision="bf16", steps=steps)
    checkpoints = training.output / "checkpoints"
    with machine.start(training.command) as program:
        first_step = training.wait_for_step(program, 1)
        last_step = training.wait_for_step(program, steps)
        saved = program.wait_until((checkpoints / f"step-{steps}").exists, "its checkpoint")
        program.wait()
        ended = program.age()
    size = sum(file.stat().st_size for file in checkpoints.rglob("*") if file.is_file())
    step_seconds = read_metrics(training.output)[0]["step_s"]
    return (
        f"GPT-2's first step ended after {first_step:.1f} s, and took {step_seconds:.1f} s of that\n"
        f"its checkpoint of {size / 2**20:,.0f} MiB took {saved - last_step:.1f} s\n"
        f"exporting the model and stopping took {ended - saved:.1f} s"
    )


def check_speed(model: str, machine: Machine) -> str:
    workload = workload_of(machine, model)

    def time_troupe() -> tuple[float, str]:
        training = Training(machine, workload, precision="bf16", steps=ENDLESS)
        metrics, peak = with_peak_memory(machine, partial(training.first_steps, workload.steps))
        rate = statistics.median(line["tokens_per_s"] for line in metrics[WARMUP_STEPS:])
        return rate, f"{rate:,.0f} tokens/s, {peak:.1f} GiB at the peak"

    def time_peer() -> tuple[float, str]:
        steps = workload.steps - WARMUP_STEPS
        arguments = ["train", model, "--steps", str(steps), *(["--tiny"] * machine.rehearsal)]
        (report,), peak = with_peak_memory(
            machine, partial(machine.run_pytorch, "torch_tuned.py", *arguments)
        )
        rate = report["tokens_per_s"]
        return rate, f"{rate:,.0f} tokens/s, {peak:.1f} GiB at the peak, with {report['peer']}"

    def missed_targets(rate: float, peer_rate: float | None) -> list[str]:
        return missed_speed_targets(machine.gpus[0].name, rate, peer_rate, H100_TOKENS_PER_SECOND[model])

    return compare_with_peer(machine, time_troupe, time_peer, missed_targets)


def profile_model(machine: Machine, model: str) -> str:
    folder = machine.new_folder()
    variables = {"CUDA_INJECTION64_PATH": str(machine.tracer), "TROUPE_TRACE_TO": str(folder / "trace")}
    training = Training(machine, workload_of(machine, model), precision="bf16", steps=ENDLESS)
    steps = WARMUP_STEPS + PROFILED_STEPS + 1

    def longest_trace() -> str:
        return max((file.read_text() for file in folder.iterdir()), key=len, default="")

    with machine.start(training.command, variables) as program:
        training.wait_for_step(program, steps)
        if not any(folder.iterdir()):
            raise Failed(f"the driver did not load {machine.tracer.name}; is libcupti on LD_LIBRARY_PATH?")
        if complaint := re.search("kernel tracer: .*", program.errors()):
            raise Failed(complaint[0])
        program.wait_until(
            lambda: longest_trace().count(STEP_MARK) >= steps * MARKS_IN_A_STEP, "a trace of enough steps"
        )
    profile = profile_of(read_trace(longest_trace()), WARMUP_STEPS)
    with (machine.logs / "kernels.txt").open("a") as tables:
        print(f"{model}: {format_table(profile)}\n", file=tables)
    return format_table(profile, rows=12)


def check_profile(machine: Machine) -> str:
    if not machine.tracer.exists():
        raise Skipped("the kernel tracer was not built, since the toolkit has no CUPTI")
    return machine.run_cases({model: partial(profile_model, machine, model) for model in FULL_SIZE})


def check_libraries(machine: Machine) -> str:
    """What NVIDIA's libraries reach alone, to read the profile against."""
    require_modules("torch")
    results = machine.run_pytorch("torch_libraries.py", *(["--tiny"] * machine.rehearsal))
    return "\n".join(
        f"{each['work']}: {each['ms']:.3f} ms, {each['rate']:,.1f} {each['unit']}" for each in results
    )
