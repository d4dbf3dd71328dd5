"""Asks NVML about the first GPU's memory, so that Troupe and its peer are measured alike."""

import ctypes
import threading
from collections.abc import Callable
from typing import TypeVar

from machine import Machine
from verdicts import Failed

Result = TypeVar("Result")
SAMPLE_SECONDS = 0.02
NVML_CLOCK_MEM = 2
REHEARSED_BANDWIDTH = 1e12  # The emulator's GPUs have no memory clock.


class Nvml:
    def __init__(self, machine: Machine) -> None:
        name = "libnvidia-ml.so.1"
        self._library = ctypes.CDLL(str(machine.stand_ins / name) if machine.rehearsal else name)
        self._gpu = ctypes.c_void_p()
        self._call("nvmlInit_v2")
        self._call("nvmlDeviceGetHandleByIndex_v2", machine.gpus[0].index, ctypes.byref(self._gpu))

    def used_bytes(self) -> int:
        total_free_used = (ctypes.c_ulonglong * 3)()
        self._call("nvmlDeviceGetMemoryInfo", self._gpu, total_free_used)
        return int(total_free_used[2])

    def bytes_per_second(self) -> float:
        """The datasheet's bandwidth: the bus moves its width twice in each cycle of the memory clock."""
        megahertz, bits = ctypes.c_uint(), ctypes.c_uint()
        self._call("nvmlDeviceGetMaxClockInfo", self._gpu, NVML_CLOCK_MEM, ctypes.pointer(megahertz))
        self._call("nvmlDeviceGetMemoryBusWidth", self._gpu, ctypes.pointer(bits))
        return 2 * megahertz.value * 1e6 * bits.value / 8

    def _call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._library, function)(*arguments):
            raise Failed(f"{function} failed with status {status}")


def rated_bandwidth(machine: Machine) -> float:
    """In bytes a second."""
    return REHEARSED_BANDWIDTH if machine.rehearsal else Nvml(machine).bytes_per_second()


def with_peak_memory(machine: Machine, work: Callable[[], Result]) -> tuple[Result, float]:
    """Returns what `work` returns, and how far the first GPU's used memory rose meanwhile, in GiB."""
    nvml = Nvml(machine)
    samples, done = [nvml.used_bytes()], threading.Event()

    def sample() -> None:
        while not done.wait(SAMPLE_SECONDS):
            samples.append(nvml.used_bytes())

    sampler = threading.Thread(target=sample, daemon=True)
    sampler.start()
    try:
        result = work()
    finally:
        done.set()
        sampler.join(timeout=1)
    return result, (max(samples) - samples[0]) / 2**30
