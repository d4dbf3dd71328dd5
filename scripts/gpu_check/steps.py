"""The steps of the check, their time limits, and the loop that runs them."""

import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import decoding_steps as decoding
import fine_tuning_steps as fine_tuning
import full_size_steps as full_size
import one_gpu_steps as one_gpu
import rank_steps as ranks
from machine import Machine
from verdicts import Skipped

SLOT_SECONDS = 570  # What the limits of a group and the doctor may add up to, in a slot of ten minutes.


@dataclass(frozen=True)
class Step:
    name: str
    group: str
    seconds: int
    check: Callable[[Machine], str]  # Returns what it found, or raises Failed or Skipped.


DOCTOR = Step("doctor", "", 60, one_gpu.check_doctor)
STEPS = [
    DOCTOR,
    Step("kernels", "one-gpu", 190, one_gpu.check_kernels),
    Step("parity", "one-gpu", 70, one_gpu.check_parity),
    Step("conversations", "one-gpu", 60, one_gpu.check_conversations),
    Step("generation", "one-gpu", 60, one_gpu.check_generation),
    Step("rlhf", "one-gpu", 80, one_gpu.check_rlhf),
    Step("restart", "one-gpu", 50, ranks.check_restart),
    Step("startup", "fine-tuning", 70, full_size.check_startup),
    Step("families", "fine-tuning", 100, fine_tuning.check_families),
    Step("lora", "fine-tuning", 60, fine_tuning.check_lora),
    Step("packing", "fine-tuning", 70, fine_tuning.check_packing),
    Step("memory", "fine-tuning", 70, fine_tuning.check_memory_savers),
    Step("graphs", "fine-tuning", 60, fine_tuning.check_graphs),
    Step("validation", "fine-tuning", 60, fine_tuning.check_validation),
    Step("nccl", "ranks", 80, ranks.check_nccl),
    Step("nccl-zero", "ranks", 180, ranks.check_zero),
    Step("nccl-split", "ranks", 100, ranks.check_split),
    Step("nccl-kill", "ranks", 150, ranks.check_killed_rank),
    Step("nccl-tensor", "sharing", 180, fine_tuning.check_tensor_parallel),
    Step("arrays", "sharing", 180, one_gpu.check_arrays),
    Step("speed-gpt2", "speed", 160, partial(full_size.check_speed, "gpt2")),
    Step("speed-llama", "speed", 200, partial(full_size.check_speed, "llama-1b")),
    Step("profile", "speed", 100, full_size.check_profile),
    Step("libraries", "speed", 50, full_size.check_libraries),
    Step("decode-1", "decoding", 250, partial(decoding.check_decoding, 1)),
    Step("decode-64", "decoding", 250, partial(decoding.check_decoding, 64)),
    Step("full-size", "thorough", 260, full_size.check_full_size),
    Step("sanitizer", "thorough", 250, one_gpu.check_sanitizer),
]
GROUPS = list(dict.fromkeys(step.group for step in STEPS if step.group))


def choose_steps(names: Sequence[str]) -> list[Step]:
    """The doctor, and the steps and groups that are named. No names mean all."""
    return [step for step in STEPS if not names or step is DOCTOR or {step.name, step.group} & set(names)]


def run_step(machine: Machine, step: Step) -> tuple[str, str]:
    """Returns the verdict and what the step found."""
    machine.log(f"== {step.name}")
    machine.deadline = time.monotonic() + step.seconds * (
        2 if machine.rehearsal else 1
    )  # The emulator is slow.
    machine.warnings.clear()
    machine.scratch.mkdir(exist_ok=True)
    try:
        verdict, findings = "passed", step.check(machine)
    except Skipped as reason:
        verdict, findings = "skipped", str(reason)
    except Exception as error:
        verdict, findings = "FAILED", machine.explain(error)
    finally:
        shutil.rmtree(machine.scratch, ignore_errors=True)
    # The fallback gives the right numbers, so nothing else would show that cuDNN was never tried.
    if any("cuDNN declined" in warning for warning in machine.warnings):
        verdict = "FAILED"
    return verdict, "\n".join([findings, *dict.fromkeys(machine.warnings)])


def run_steps(machine: Machine, steps: Sequence[Step]) -> bool:
    """Only the lack of a GPU stops the rest. The summary grows step by step, in case time runs out."""

    def report(text: str) -> None:
        print(text, flush=True)
        with (machine.logs / "summary.txt").open("a") as summary:
            print(text, file=summary)

    if machine.rehearsal:
        report("This is a rehearsal. Nothing runs on a GPU, and no figure says anything about one.")
    names: dict[str, list[str]] = {"passed": [], "skipped": [], "FAILED": []}
    for step in steps:
        start = time.monotonic()
        verdict, findings = run_step(machine, step)
        names[verdict].append(step.name)
        details = "".join(f"\n    {line}" for line in findings.splitlines())
        report(f"{verdict:<9}{step.name:<15}{time.monotonic() - start:4.0f} s{details}")
        if step is DOCTOR and not machine.gpus:
            break
    report("\n" + "\n".join(f"{verdict}: {' '.join(each)}" for verdict, each in names.items() if each))
    return not names["FAILED"]
