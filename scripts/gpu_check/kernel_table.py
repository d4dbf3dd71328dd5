"""Turns the kernel tracer's records into a table of where a training step's time goes."""

import re
from collections import Counter
from dataclasses import dataclass

STEP_MARK = "embed_kernel"
MARKS_IN_A_STEP = 2  # It looks up the tokens, and later picks the rows that have a loss.


@dataclass(frozen=True, order=True)
class Activity:
    """A kernel or a copy, with its times in nanoseconds."""

    start: int
    end: int
    name: str


@dataclass(frozen=True)
class KernelTime:
    name: str
    calls: float  # In a step.
    nanoseconds: float  # In a step.


@dataclass(frozen=True)
class Profile:
    step_nanoseconds: float
    idle_share: float  # Of the time in which no stream ran anything.
    kernels: list[KernelTime]  # The most costly first.


def short_name(name: str) -> str:
    """Keeps template arguments, which tell a kernel's variants apart."""
    return re.sub(r"^void |\(anonymous namespace\)::|troupe::(\w+::)*", "", name).split("(")[0]


def read_trace(text: str) -> list[Activity]:
    """Leaves out an unfinished last line, and records for which CUPTI had no times."""
    records = (line.split(" ", 2) for line in text.split("\n")[:-1])
    return sorted(Activity(int(start), int(end), name) for start, end, name in records if int(start) != 0)


def profile_of(trace: list[Activity], warmup_steps: int) -> Profile:
    marks = [activity.start for activity in trace if STEP_MARK in activity.name]
    marks = marks[::MARKS_IN_A_STEP][warmup_steps:]
    first, last, steps = marks[0], marks[-1], len(marks) - 1
    calls: Counter[str] = Counter()
    nanoseconds: Counter[str] = Counter()
    busy, busy_until = 0, first
    for activity in trace:
        if not first <= activity.start < last:
            continue
        calls[short_name(activity.name)] += 1
        nanoseconds[short_name(activity.name)] += activity.end - activity.start
        end = min(activity.end, last)
        busy += max(0, end - max(activity.start, busy_until))  # Streams overlap.
        busy_until = max(busy_until, end)
    kernels = [
        KernelTime(name, calls[name] / steps, total / steps) for name, total in nanoseconds.most_common()
    ]
    return Profile((last - first) / steps, 1 - busy / (last - first), kernels)


def format_table(profile: Profile, rows: int | None = None) -> str:
    lines = [
        f"a step takes {profile.step_nanoseconds / 1e6:.2f} ms, of which {profile.idle_share:.1%} is idle",
        " share       ms   calls  kernel",
    ]
    for kernel in profile.kernels[:rows]:
        share = kernel.nanoseconds / profile.step_nanoseconds
        lines.append(f"{share:6.1%} {kernel.nanoseconds / 1e6:8.3f} {kernel.calls:7.1f}  {kernel.name[:110]}")
    return "\n".join(lines)
