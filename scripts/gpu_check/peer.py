"""Times Troupe and then PyTorch on the same work, and judges the two rates."""

import os
import shutil
from collections.abc import Callable
from functools import partial

from machine import Machine, require_modules
from verdicts import Failed, Skipped

Timing = Callable[[], tuple[float, str]]  # Returns tokens a second, and a line for the summary.
MissedTargets = Callable[[float, float | None], list[str]]  # Takes Troupe's rate, and the peer's if it ran.


def why_peer_cannot_run() -> str:
    """Empty if it can."""
    try:
        require_modules("torch")
    except Skipped as reason:
        return str(reason)
    has_compiler = any(shutil.which(name) for name in (os.environ.get("CC", "gcc"), "clang"))
    return "" if has_compiler else "the peer's torch.compile needs a C compiler"


def compare_with_peer(machine: Machine, troupe: Timing, peer: Timing, missed_targets: MissedTargets) -> str:
    """Reports whatever was measured, even if one side fails. A rehearsal has no targets."""
    rates: dict[str, float] = {}

    def measure(name: str, timing: Timing) -> str:
        rates[name], line = timing()
        return line

    peer_is_missing = why_peer_cannot_run()
    timings = {"Troupe": troupe} if peer_is_missing else {"Troupe": troupe, "peer": peer}
    try:
        lines = [machine.run_cases({name: partial(measure, name, each) for name, each in timings.items()})]
    except Failed as failure:
        lines = [str(failure)]
    if len(rates) == 2:
        lines.append(f"Troupe is {rates['Troupe'] / rates['peer']:.2f} times as fast")
    missed = []
    if "Troupe" in rates and not machine.rehearsal:
        missed = missed_targets(rates["Troupe"], rates.get("peer"))
    result = "\n".join([*lines, *(f"it misses the target of {target}" for target in missed)])
    if missed or len(rates) < len(timings):
        raise Failed(result)
    if peer_is_missing:
        raise Skipped(f"{result}\n{peer_is_missing}")
    return result
