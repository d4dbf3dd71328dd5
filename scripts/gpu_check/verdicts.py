"""How a step says that it did not pass, and the comparisons that decide it."""

from collections.abc import Sequence

Metrics = Sequence[dict[str, float]]  # The lines of a metrics.jsonl.

FP32_TOLERANCE = 1e-4
BF16_TOLERANCE = 3e-2
TOLERANCES = {"fp32": FP32_TOLERANCE, "bf16": BF16_TOLERANCE}
H100_TIMES_PEER = 1.1
DECODING_TIMES_PEER = 1.2
DECODING_SHARE_OF_BANDWIDTH = 0.6


class Failed(Exception):
    pass


class Skipped(Exception):
    """The step needs a tool that this machine lacks."""


def require_close(expected: Metrics, actual: Metrics, tolerance: float, floor: float = 0) -> str:
    """Compares each step's loss and gradient norm, relative to the expected value or to `floor` if larger."""
    if len(actual) != len(expected) or not expected:
        raise Failed(f"there are {len(actual)} steps, and {len(expected)} to compare them with")
    largest = 0.0
    for step, (wanted, got) in enumerate(zip(expected, actual, strict=True), 1):
        for key in ("loss", "grad_norm"):
            difference = abs(got[key] - wanted[key]) / max(abs(wanted[key]), floor)
            if not difference <= tolerance:  # Written so that NaN fails.
                raise Failed(f"{key} at step {step} is {got[key]}, and should be {wanted[key]}")
            largest = max(largest, difference)
    return f"within {largest:.1e}" if largest else "the same bits"


def missed_speed_targets(gpu: str, rate: float, peer_rate: float | None, h100_rate: float) -> list[str]:
    """An H100 has its own targets. Any other GPU must keep up with the peer."""
    is_h100 = "H100" in gpu
    times_peer = H100_TIMES_PEER if is_h100 else 1
    missed = []
    if peer_rate is not None and rate < times_peer * peer_rate:
        missed.append(f"{times_peer} times the peer")
    if is_h100 and rate < h100_rate:
        missed.append(f"{h100_rate:,.0f} tokens/s")
    return missed


def missed_decoding_targets(
    requests: int, rate: float, peer_rate: float | None, share_of_bandwidth: float
) -> list[str]:
    """The targets are the same on every GPU. Only a lone request has one for bandwidth."""
    missed = []
    if peer_rate is not None and rate < DECODING_TIMES_PEER * peer_rate:
        missed.append(f"{DECODING_TIMES_PEER} times the peer")
    if requests == 1 and share_of_bandwidth < DECODING_SHARE_OF_BANDWIDTH:
        missed.append(f"{DECODING_SHARE_OF_BANDWIDTH:.0%} of the memory bandwidth")
    return missed
