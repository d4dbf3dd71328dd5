"""Measures a program's peak GPU memory from outside, so that Troupe and its peer are measured alike."""

import ctypes
import threading
from collections.abc import Callable
from typing import TypeVar

from machine import Machine
from verdicts import Failed

Result = TypeVar("Result")
SAMPLE_SECONDS = 0.02


def with_peak_memory(machine: Machine, work: Callable[[], Result]) -> tuple[Result, float]:
    """Returns what `work` returns, and how far the first GPU's used memory rose meanwhile, in GiB."""
    name = "libnvidia-ml.so.1"
    nvml = ctypes.CDLL(str(machine.stand_ins / name) if machine.rehearsal else name)
    gpu = ctypes.c_void_p()

    def call(function: str, *arguments: object) -> None:
        if status := getattr(nvml, function)(*arguments):
            raise Failed(f"{function} failed with status {status}")

    def used_bytes() -> int:
        total_free_used = (ctypes.c_ulonglong * 3)()
        call("nvmlDeviceGetMemoryInfo", gpu, total_free_used)
        return int(total_free_used[2])

    call("nvmlInit_v2")
    call("nvmlDeviceGetHandleByIndex_v2", machine.gpus[0].index, ctypes.byref(gpu))
    samples, done = [used_bytes()], threading.Event()

    def sample() -> None:
        while not done.wait(SAMPLE_SECONDS):
            samples.append(used_bytes())

    sampler = threading.Thread(target=sample, daemon=True)
    sampler.start()
    try:
        result = work()
    finally:
        done.set()
        sampler.join(timeout=1)
    return result, (max(samples) - samples[0]) / 2**30
