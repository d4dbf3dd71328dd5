"""Steps for the other model families, LoRA, and the settings that save memory or time."""

import json
from dataclasses import replace
from functools import partial

from machine import Machine
from one_gpu_steps import compare_with_cpu, uneven_conversations
from rank_steps import sharing_one_gpu
from training import SMALL_GPT2, SMALL_LLAMA, Settings, Training, Workload
from verdicts import BF16_TOLERANCE, FP32_TOLERANCE, TOLERANCES, Failed, require_close

SHORT_LLAMA = replace(SMALL_LLAMA, model={**SMALL_LLAMA.model, "layers": 1}, batch=3, steps=3)


def in_both_precisions(machine: Machine, workload: Workload) -> str:
    return machine.run_cases(
        {each: partial(compare_with_cpu, machine, workload, each) for each in TOLERANCES}
    )


def check_families(machine: Machine) -> str:
    models: dict[str, Settings] = {
        "Mistral with a window": {"architecture": "mistral", "sliding_window": 11},
        "Qwen2": {"architecture": "qwen2"},
        "Qwen3": {"architecture": "qwen3"},
    }
    return machine.run_cases(
        {
            f"{name} in {precision}": partial(
                compare_with_cpu,
                machine,
                replace(SHORT_LLAMA, model={**SHORT_LLAMA.model, **keys}),
                precision,
            )
            for name, keys in models.items()
            for precision in TOLERANCES
        }
    )


def check_lora(machine: Machine) -> str:
    base = Training(machine, SHORT_LLAMA, device="cpu")
    base.finish()
    workload = replace(SHORT_LLAMA, model={"from": str(base.output / "model")}, lora={"rank": 8})
    return in_both_precisions(machine, workload)


def check_packing(machine: Machine) -> str:
    plain = uneven_conversations(machine)
    expected = Training(machine, plain, device="cpu").finish()

    def compare(precision: str) -> str:
        packed = replace(plain, data={**plain.data, "packing": True})
        actual = Training(machine, packed, precision=precision, micro_batch=1).finish()
        return require_close(expected, actual, TOLERANCES[precision])

    return machine.run_cases({each: partial(compare, each) for each in TOLERANCES})


def check_memory_savers(machine: Machine) -> str:
    def offload() -> str:
        resident = Training(machine, SHORT_LLAMA, precision="bf16").finish()
        offloaded = Training(machine, SHORT_LLAMA, precision="bf16", offload=True, recompute=True).finish()
        return require_close(resident, offloaded, tolerance=0)

    lean = replace(SHORT_LLAMA, optimizer={"state": "bf16"})
    return machine.run_cases(
        {"offload": offload, "all in bf16": partial(compare_with_cpu, machine, lean, "bf16")}
    )


def check_graphs(machine: Machine) -> str:
    """A capture that fails gives a warning and the right numbers, so the warning is what fails the step."""
    workload = replace(SHORT_LLAMA, steps=5)
    plain = Training(machine, workload, precision="bf16").finish({"TROUPE_CUDA_GRAPHS": "0"})
    replayed = Training(machine, workload, precision="bf16").finish()
    if any("graph" in warning for warning in machine.warnings):
        raise Failed("a step could not be captured as a graph")
    seconds = f"{replayed[-1]['step_s']:.4f} s with graphs and {plain[-1]['step_s']:.4f} s without"
    return f"{require_close(plain, replayed, tolerance=0)}; a step takes {seconds}"


def check_validation(machine: Machine) -> str:
    """Checkpoints are written behind the steps, and the best one becomes a model in bf16."""
    workload = replace(SHORT_LLAMA, data={"validation": "tokens.bin"})
    settings = {"validate_every": 1, "keep_best": True, "checkpoint_every": 1, "export_precision": "bf16"}
    training = Training(machine, workload, **settings)
    best = min(line["validation_loss"] for line in training.finish())
    model, data = training.output / "model", training.config.parent / "tokens.bin"
    loss = json.loads(machine.run([machine.troupe, "eval", model, data, "--device", "cuda", "--json"]))[
        "loss"
    ]
    if not abs(loss / best - 1) <= 1e-2:
        raise Failed(f"troupe eval gives a loss of {loss}, and the run's best was {best}")
    return f"troupe eval gives {loss:.4f}, and the run's best was {best:.4f}"


def check_tensor_parallel(machine: Machine) -> str:
    workload = replace(SMALL_GPT2, steps=3)
    expected = Training(machine, workload, device="cpu").finish()

    def compare(ranks: int, tolerance: float, **settings: object) -> str:
        actual = Training(machine, workload, workers=ranks, **settings).finish(sharing_one_gpu(ranks))
        return require_close(expected, actual, tolerance)

    return machine.run_cases(
        {
            "2 ranks": partial(compare, 2, FP32_TOLERANCE, tensor_parallel=2),
            "2 by 2 ranks, ZeRO 3": partial(compare, 4, FP32_TOLERANCE, tensor_parallel=2, zero_stage=3),
            "gradients summed in bf16": partial(compare, 2, BF16_TOLERANCE, reduce_precision="bf16"),
        }
    )
